// The page's data, as Python packed it. Points are LPS millimetres.
export const scene = JSON.parse(document.getElementById("scene").textContent);
export const { structures, anatomy } = scene;
export const byName = new Map(structures.map((structure) => [structure.name, structure]));

export const inLayer = (layer) => structures.filter((structure) => structure.layer === layer);
export const isRegion = (structure) => scene.regionLayers.includes(structure.layer);
export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]);
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

// The reverse of Python's `packed`.
export async function unpack(text, ArrayType) {
  const letters = atob(text);
  const deflated = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) deflated[at] = letters.charCodeAt(at);
  const stream = new Response(deflated).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const width = ArrayType.BYTES_PER_ELEMENT;
  if (width === 1) return bytes;
  const values = new ArrayType(bytes.length / width);
  for (let at = 0, value = 0; at < values.length; at++) {
    for (let byte = 0; byte < width; byte++) value = (value + (bytes[byte * values.length + at] << (8 * byte))) | 0;
    values[at] = value;
  }
  return values;
}

// Rows of x, y, z and perhaps a radius, one after the other.
export async function unpackPoints(text, columns) {
  const steps = await unpack(text, Int16Array);
  const rows = steps.length / columns;
  const points = new Float32Array(steps.length);
  for (let column = 0; column < columns; column++) {
    const origin = scene.origin[column] ?? 0;
    for (let row = 0; row < rows; row++)
      points[row * columns + column] = origin + steps[column * rows + row] / scene.stepsPerMm;
  }
  return points;
}
