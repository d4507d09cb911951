"""Small files in glTF, binvox, PTX and InkML, for the tests that read or damage them."""

import base64

import numpy as np

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], np.float32)
HALF = 0.5**0.5  # the sine and cosine in the quaternion of a quarter turn
# A quarter turn about z, and then a step of 10 along x.
PTX_HEAD = "1\n3\n10 0 0\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 0 0 1\n"
PTX = PTX_HEAD + "1 2 3 0.5 7 8 9\n0 0 0 0.5\n4 5 6 0.25 1 2 3\n"
BINVOX = b"#binvox 1\ndim 2 2 2\ntranslate 10 20 30\nscale 4\ndata\n\0\1\1\1\0\6"


def gltf(attributes=None, indices=None, mode=4, node=None):
    """One primitive of SQUARE. Its arrays are numbered in the order in which they come."""
    arrays = {"POSITION": SQUARE} | (attributes or {})
    primitive = {"attributes": {name: place for place, name in enumerate(arrays)}, "mode": mode}
    if indices is not None:
        primitive["indices"] = len(arrays)
        arrays["indices"] = np.array(indices, np.uint16)
    document = {"asset": {"version": "2.0"}, "buffers": [], "bufferViews": [], "accessors": []}
    for place, array in enumerate(arrays.values()):
        uri = "data:application/octet-stream;base64," + base64.b64encode(array.tobytes()).decode()
        document["buffers"].append({"uri": uri, "byteLength": array.nbytes})
        document["bufferViews"].append({"buffer": place, "byteLength": array.nbytes})
        document["accessors"].append(
            {
                "bufferView": place,
                "componentType": {"B": 5121, "H": 5123, "f": 5126}[array.dtype.char],
                "type": "SCALAR" if array.ndim == 1 else f"VEC{array.shape[1]}",
                "count": len(array),
            }
        )
    scene = {"scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0} | (node or {})]}
    return document | scene | {"meshes": [{"primitives": [primitive]}]}


def ink(content):
    return f'<ink xmlns="http://www.w3.org/2003/InkML">\n{content}\n</ink>'


def truth(label):
    return f'<annotation type="truth">{label}</annotation>'


SYMBOLS = ink(
    truth("a+")
    + '<trace id="0">1 2, 3 4</trace><trace id="1">5 6,\'1\'1,"1"0</trace><trace id="2">0 0</trace>'
    + f'<traceGroup xml:id="0">{truth("Segmentation")}'
    + f'<traceGroup xml:id="4">{truth("a")}<traceView traceDataRef="0"/></traceGroup>'
    + f'<traceGroup xml:id="5">{truth("+")}<traceView traceDataRef="#1" from="2"/></traceGroup>'
    + "</traceGroup>"
)
