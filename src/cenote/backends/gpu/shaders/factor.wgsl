// Four neighbours in a row of a product's factor, and what stands for 0 beyond it.
// For a convolution a row is a window's patch, with CHANNELS columns a tap. It is never stored.
fn $SIDE(batch: u32, row: u32, point: ${SIDE}_Point, column: u32) -> vec4<Cell> {
    var cells = vec4<Cell>($BLANK);
    // unroll part < PARTS
    {
        let k = column + $part;
        // if SLIDES
        let place = vec2(cell_of(point, k / $CHANNELS), i32(k % $CHANNELS));
        // unless SLIDES
        let place = vec2(i32(row), i32(k));
        if (row < $ROWS) & (k < $COLUMNS) & (place.x >= 0) {
            let values = ${SIDE}_cells(batch * $BATCH_STEP + u32(place.x) * $ROW_STEP + u32(place.y));
            // unroll lane < LANES
            cells[$part + $lane] = Cell(values[$lane])$CENTERED;
        }
    }
    return cells;
}

// What can be worked out once for a row.
// if SLIDES
alias ${SIDE}_Point = Point;
// unless SLIDES
alias ${SIDE}_Point = u32;

fn ${SIDE}_point(row: u32) -> ${SIDE}_Point {
    // if SLIDES
    return point_of(row);
    // unless SLIDES
    return row;
}
