// The end of a pass, which tells the host that the pass was not cut short.
@group(0) @binding(0) var<storage, read_write> ticks: u32;

@compute @workgroup_size(1)
fn main() {
    ticks += 1u;
}
