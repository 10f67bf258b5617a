// BATCH products of (ROWS, DEPTH) by (DEPTH, COLUMNS), summed in parts of SHARE.
// A workgroup stages 16 steps of both factors for its tile, and each invocation keeps BLOCK rows
// of four columns in registers: it does 16 BLOCK multiply-adds for 4 + BLOCK vector loads.

// if HALVES
enable f16;

alias Cell = $CELL;
alias Sum = $SUM;

const STEP = 16u;
const THREADS = $ACROSS * $DOWN;
const TILE_ROWS = $DOWN * $BLOCK;
const TILE_COLUMNS = $ACROSS * 4u;

// A row has a fifth, unused vector, which spreads neighbouring rows over the memory's banks.
var<workgroup> lefts: array<vec4<Cell>, TILE_ROWS * 5u>;
var<workgroup> rights: array<vec4<Cell>, STEP * $ACROSS>;

fn store(first: u32, row: u32, column: u32, sums: vec4<Sum>) {
    // unroll part < PARTS
    if (row < $ROWS) & (column + $part < $COLUMNS) {
        var head: $HEAD;
        // unroll lane < LANES
        head[$lane] = sums[$part + $lane];
        finish(first + row * $ROW_STEP + column + $part, head);
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
    sizes = given;
    let sizes = given;  // WGSL allows a barrier only in a loop whose bounds it knows to be uniform
    let group = sizes.first_group + id.x;
    let first_column = group % $TILES_ACROSS * TILE_COLUMNS;
    let first_row = group / $TILES_ACROSS % $TILES_DOWN * TILE_ROWS;
    let batch = group / ($TILES_ACROSS * $TILES_DOWN) % $BATCH;
    let split = group / ($TILES_ACROSS * $TILES_DOWN * $BATCH);
    let across = thread % $ACROSS;
    let down = thread / $ACROSS;
    // unroll row < BLOCK
    var sums$row = vec4<Sum>();
    // if PACKED
    var offsets = vec4<Sum>();
    // unroll turn < LEFT_LOADS
    let point$turn = left_point(first_row + (thread + $turn * THREADS) / 4u);

    for (var k = split * $SHARE; k < min((split + 1u) * $SHARE, $DEPTH); k += STEP) {
        // unroll turn < LEFT_LOADS
        {
            let i = thread + $turn * THREADS;
            if i < TILE_ROWS * 4u {
                let row = first_row + i / 4u;
                lefts[i / 4u * 5u + i % 4u] = left(batch, row, point$turn, k + i % 4u * 4u);
            }
        }
        // unroll turn < RIGHT_LOADS
        {
            let i = thread + $turn * THREADS;
            if i < STEP * $ACROSS {
                let row = k + i / $ACROSS;
                rights[i] = right(batch, row, right_point(row), first_column + i % $ACROSS * 4u);
            }
        }
        workgroupBarrier();
        for (var quad = 0u; quad < 4u; quad++) {
            let b0 = rights[quad * 4u * $ACROSS + across];
            let b1 = rights[(quad * 4u + 1u) * $ACROSS + across];
            let b2 = rights[(quad * 4u + 2u) * $ACROSS + across];
            let b3 = rights[(quad * 4u + 3u) * $ACROSS + across];
            // unroll row < BLOCK
            {
                let a = lefts[(down + $row * $DOWN) * 5u + quad];
                // if HALVES
                sums$row += vec4<Sum>(a.x * b0 + a.y * b1 + a.z * b2 + a.w * b3);
                // if PACKED
                sums$row += dots(a, b0, b1, b2, b3);
                // if PLAIN
                sums$row = sums$row + a.x * b0 + a.y * b1 + a.z * b2 + a.w * b3;
            }
            // if PACKED
            offsets += dots(vec4(zero_word()), b0, b1, b2, b3);
        }
        workgroupBarrier();
    }

    // if PACKED
    // unroll row < BLOCK
    sums$row -= offsets;
    let first = split * $RESULTS + batch * $BATCH_STEP;
    // unroll row < BLOCK
    store(first, first_row + down + $row * $DOWN, first_column + across * 4u, sums$row);
}
