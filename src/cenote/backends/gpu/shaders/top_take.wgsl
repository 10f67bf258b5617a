// The values and positions of the one run that is left.
fn run(at: u32) {
    let line = quotient(at, $BY_COUNT);
    let position = u32(runs(at)[0]);
    let place = place_in(line, at - line * $KEPT, $KEPT);
    y(place, x(place_of(line, position)));
    positions(place, array(vec2(position, 0u)));
}
