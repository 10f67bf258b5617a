// The terms of a depthwise filter's gradient, of shape (pixel, tap, channel).
fn terms(at: u32) -> $HEAD {
    let channel = at % $CHANNELS;
    let pixel = at / ($TAPS * $CHANNELS);
    let cell = cell_of(point_of(pixel), at / $CHANNELS % $TAPS);
    var products = $HEAD();
    if cell >= 0 {
        let values = x(u32(cell) * $CHANNELS + channel);
        let slopes = dy(pixel * $CHANNELS + channel);
        // unroll lane < LANES
        products[$lane] = values[$lane] * slopes[$lane];
    }
    return products;
}
