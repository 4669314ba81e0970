// Unpacks the page's data, then starts each part. The handout comes first, to copy the page before anything changes it.
import "teaching/handout";
import { loadTrees } from "core/branches";
import { byId } from "core/dom";
import { announce, oncePerFrame } from "core/state";
import { loadVoxels } from "core/voxels";
import { loadMeshes } from "model/meshes";

const loading = Promise.all([loadVoxels(), loadTrees(), loadMeshes()]);
const hasModel = window.THREE && byId("surfaces").getContext("webgl2", { alpha: true, antialias: true });
document.body.classList.toggle("no-model", !hasModel);
await loading;

const model = hasModel && (await import("model/view"));
for (const part of ["planes/view", "planes/tools", "panels/legend", "panels/structures", "teaching/mode"])
  await import(part);
if (!("handout" in document.body.dataset)) {
  for (const part of ["panels/plan", "panels/candidates", "panels/editing"]) await import(part);
  (await import("panels/print")).printWith(model);
}
announce("start");
oncePerFrame(() => (document.body.dataset.ready = "true"))();
