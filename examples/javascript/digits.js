// usage: node digits.js MODEL.onnx [DRAWINGS.json]
// Prints a line of JSON for each drawing. For the digits model, the label is the digit.
import { readFileSync } from "node:fs";
import { InferenceSession } from "onnxruntime-web";
import { classify } from "./classify.js";

const TWO = [[[0, 80], [30, 100], [70, 90], [70, 60], [30, 25], [0, 0], [50, 0], [100, 0]]];
const FOUR = [[[45, 100], [10, 60], [0, 40], [100, 40]], [[75, 85], [70, 0]]];

const [model, file] = process.argv.slice(2);
const session = await InferenceSession.create(readFileSync(model));
for (const strokes of file ? JSON.parse(readFileSync(file, "utf8")) : [TWO, FOUR]) {
  console.log(JSON.stringify(await classify(session, strokes)));
}
