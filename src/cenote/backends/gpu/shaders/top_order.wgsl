// The order of the elements along the middle axis of (outer, SIZE, INNER). A line is one of the
// outer × INNER lists, and among equals the lower position comes first.
fn place_in(line: u32, position: u32, length: u32) -> u32 {
    let outer = quotient(line, $BY_INNER);
    return (outer * length + position - outer) * $INNER + line;
}

fn place_of(line: u32, position: u32) -> u32 {
    return place_in(line, position, $SIZE);
}

fn key_at(line: u32, position: u32) -> Key {
    return key_of(x(place_of(line, position))[0]);
}

fn is_ahead(a: Key, a_position: u32, b: Key, b_position: u32) -> bool {
    // if LARGEST
    return select(is_below(b, a), !is_below(a, b), a_position < b_position);
    // unless LARGEST
    return select(is_below(a, b), !is_below(b, a), a_position < b_position);
}

// How many elements a run of this width holds, if it keeps them all.
fn run_length(number: u32, width: u32) -> u32 {
    return min($SIZE - min(number * width, $SIZE), width);
}
