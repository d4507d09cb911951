// Classifies one drawing with a graph from `sparselight export ... prepare=true`.
// It runs unchanged in Node.js and, through a bundler or an import map, in a browser.
import { Tensor } from "onnxruntime-web";

// `strokes` is a list of strokes, each a list of [x, y] pen positions with y upwards.
// A canvas has y downwards, so give it [x, -y].
export async function classify(session, strokes) {
  const points = strokes.flat();
  const numbers = strokes.flatMap((stroke, number) => stroke.map(() => BigInt(number)));
  const { labels, probabilities } = await session.run({
    points: new Tensor("float64", points.flat(), [points.length, 2]),
    strokes: new Tensor("int64", numbers, [points.length]),
  });
  return { label: Number(labels.data[0]), probabilities: [...probabilities.data] };
}
