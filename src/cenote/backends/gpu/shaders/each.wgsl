@compute @workgroup_size($THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    sizes = given;
    let at = ((sizes.first_group + id.x) * $THREADS + thread) * $LANES;
    if at < $SIZE {
        run(at);
    }
}
