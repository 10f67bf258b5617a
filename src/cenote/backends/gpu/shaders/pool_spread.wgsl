// Pooling's gradient. Each cell gathers from the windows that it is in, so no two writes meet.
fn run(at: u32) {
    let point = point_of(at);
    // unless AVERAGES
    let index = index_of(at);
    var sums = $HEAD();
    for (var turn = 0u; turn < $TURNS; turn++) {
        let window = window_of(point, turn);
        if window >= 0 {
            let slopes = dy(u32(window));
            let marks = notes(u32(window));
            // if AVERAGES
            // unroll lane < LANES
            sums[$lane] += slopes[$lane] / marks[$lane];
            // unless AVERAGES
            // unroll lane < LANES
            sums[$lane] += select(0.0, slopes[$lane], marks[$lane] == index);
        }
    }
    finish(at, sums);
}
