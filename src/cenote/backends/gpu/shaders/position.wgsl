// Where the index at `at` points in an array of shape (outer, SIZE, INNER), or -1 for outside.
// The indices have the shape (outer, length, INNER). KEPT of the SIZE, from FIRST on, are bound.
fn place_of(at: u32) -> i32 {
    let index = indices(at)[0];
    var wide = $WIDENED;
    // if WRAPS
    wide = select(wide, wide_add(wide, vec2($SIZE, 0u)), wide.y == 0xffffffffu);
    let row = wide.x - $FIRST;
    let place = (quotient(at, $BY_PLANE) * $KEPT + row) * $INNER + residue(at, $BY_INNER);
    return select(-1, i32(place), (wide.y == 0u) & (row < $KEPT));
}
