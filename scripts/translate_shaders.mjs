// Writes Metal and HLSL beside each .wgsl file of a folder. shaders.py runs it.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { nagaVersion, parseWgsl, validate, writeHlsl, writeMsl } from "naga-wasm";

const folder = process.argv[2];
const names = readdirSync(folder).filter((name) => name.endsWith(".wgsl"));
let failures = 0;
for (const name of names) {
  const source = readFileSync(join(folder, name), "utf8");
  const save = (ending, text) => writeFileSync(join(folder, name.replace("wgsl", ending)), text);
  try {
    const module = parseWgsl(source);
    const info = validate(module);
    save("metal", writeMsl(module, info, { langVersion: [2, 4] }));
    // Direct3D gets other shaders in place of those that use what its compiler lacks.
    if (!/dot4I8Packed/.test(source)) {
      save("dxc.hlsl", writeHlsl(module, info, { shaderModel: "6_5" }));
    }
    if (!/dot4I8Packed|enable f16|subgroupAdd/.test(source)) {
      save("fxc.hlsl", writeHlsl(module, info, { shaderModel: "5_1" }));
    }
    info.free();
    module.free();
  } catch (error) {
    console.log(`${name}: ${error.formatted ?? error}`);
    failures += 1;
  }
}
console.log(`naga ${nagaVersion}: ${names.length - failures} translated, ${failures} failed`);
process.exitCode = failures ? 1 : 0;
