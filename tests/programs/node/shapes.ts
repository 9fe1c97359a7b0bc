// Compiled to one minified line, of which a source map tells these names and lines.

import { repeat } from "./work.cjs";

interface Shape {
  sides: number;
}

function measureArea(shape: Shape): number {
  let area = shape.sides;
  for (let left = 5000; left > 0; left--) area = (Math.imul(area, 31) + left) & 0xffffff; // hot
  return area;
}

const drawAll = (shapes: Shape[]): number => measureArea(shapes[0]) + measureArea(shapes[1]);

repeat(400, () => drawAll([{ sides: 3 }, { sides: 4 }]));
drawAll([{ sides: 5 }, { sides: 6 }]);
