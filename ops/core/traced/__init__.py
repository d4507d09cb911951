"""Sites and kernel maps for `torch.export`, made of torch's own operators.

No size here is a Python number and no branch reads a value, so a recorded graph serves any sites,
or none. Every operator has a translation into standard ONNX, which is why some of torch's
shortcuts, such as `searchsorted`, are written out.
"""
