// Functions on integers. A shader gets those that it calls; a blank line ends each.
// A wide integer has 64 bits: its low word, then its high word.

// Of a position, which is below 2^31, by a divisor that the host has prepared.
// It is the high word of 2n times the multiplier, shifted.
fn quotient(n: u32, by: vec3<u32>) -> u32 {
    let low = vec2(n + n, by.y) & vec2(0xffffu);
    let high = vec2(n + n, by.y) >> vec2(16u);
    let first = high.x * low.y + ((low.x * low.y) >> 16u);
    let second = low.x * high.y + (first & 0xffffu);
    return (high.x * high.y + (first >> 16u) + (second >> 16u)) >> by.z;
}

fn residue(n: u32, by: vec3<u32>) -> u32 {
    return n - quotient(n, by) * by.x;
}

fn i32_divide(a: i32, b: i32) -> i32 {
    return select(a / b, 0, b == 0);
}

fn u32_divide(a: u32, b: u32) -> u32 {
    return select(a / b, 0u, b == 0u);
}

// Not `%`, whose sign differs between drivers.
fn i32_remainder(a: i32, b: i32) -> i32 {
    return select(a - a / b * b, 0, (b == 0) | (b == -1));
}

fn u32_remainder(a: u32, b: u32) -> u32 {
    return select(a % b, 0u, b == 0u);
}

fn i32_modulo(a: i32, b: i32) -> i32 {
    let rest = i32_remainder(a, b);
    return select(rest, rest + b, (rest != 0) & ((rest < 0) != (b < 0)));
}

fn u32_power(a: u32, b: u32) -> u32 {
    var result = 1u;
    var base = a;
    for (var rest = b; rest != 0u; rest >>= 1u) {
        result *= select(1u, base, (rest & 1u) != 0u);
        base *= base;
    }
    return result;
}

fn i32_power(a: i32, b: i32) -> i32 {
    let result = bitcast<i32>(u32_power(bitcast<u32>(a), bitcast<u32>(abs(b))));
    return select(0, result, (b >= 0) | (abs(a) == 1));
}

fn wide_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x));
}

fn wide_subtract(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

fn wide_multiply(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = vec2(a.x, b.x) & vec2(0xffffu);
    let high = vec2(a.x, b.x) >> vec2(16u);
    let first = high.x * low.y + ((low.x * low.y) >> 16u);
    let second = low.x * high.y + (first & 0xffffu);
    let carried = high.x * high.y + (first >> 16u) + (second >> 16u);
    return vec2(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}

fn uint64_less(a: vec2<u32>, b: vec2<u32>) -> bool {
    return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn int64_less(a: vec2<u32>, b: vec2<u32>) -> bool {
    return uint64_less(a ^ vec2(0u, 0x80000000u), b ^ vec2(0u, 0x80000000u));
}

fn u32_to_wide(x: u32) -> vec2<u32> {
    return vec2(x, 0u);
}

fn i32_to_wide(x: i32) -> vec2<u32> {
    return bitcast<vec2<u32>>(vec2(x, x >> 31u));
}

fn f32_to_wide(x: f32) -> vec2<u32> {
    let high = floor(abs(x) / 4294967296.0);
    let size = vec2(u32(abs(x) - high * 4294967296.0), u32(high));
    return select(size, wide_subtract(vec2(0u), size), x < 0.0);
}

// The top 32 bits, with any bit below them noted in the last, round as all 64 would.
fn uint64_to_float(x: vec2<u32>) -> f32 {
    let spare = countLeadingZeros(x.y | 1u);
    let top = (x.y << spare) | ((x.x >> 1u) >> (31u - spare)) | u32((x.x << spare) != 0u);
    return select(ldexp(f32(top), 32 - i32(spare)), f32(x.x), x.y == 0u);
}

fn int64_to_float(x: vec2<u32>) -> f32 {
    let negated = uint64_to_float(wide_subtract(vec2(0u), x));
    return select(uint64_to_float(x), -negated, wide_is_negative(x));
}

fn wide_is_negative(x: vec2<u32>) -> bool {
    return x.y >= 0x80000000u;
}

fn wide_negated_if(x: vec2<u32>, condition: bool) -> vec2<u32> {
    return select(x, wide_subtract(vec2(0u), x), condition);
}

// Long division, where the numbers do not fit in one word.
fn uint64_divide(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if (b.y == 0u) & ((a.y == 0u) | (b.x == 0u)) {
        return vec2(u32_divide(a.x, b.x), 0u);
    }
    var digits = a;
    var rest = vec2(0u);
    for (var bit = 0; bit < 64; bit++) {
        rest = wide_add(rest, rest) | vec2(digits.y >> 31u, 0u);
        let fits = !uint64_less(rest, b);
        rest = select(rest, wide_subtract(rest, b), fits);
        digits = wide_add(digits, digits) | vec2(u32(fits), 0u);
    }
    return digits;
}

fn int64_divide(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let signs = vec2(wide_is_negative(a), wide_is_negative(b));
    let size = uint64_divide(wide_negated_if(a, signs.x), wide_negated_if(b, signs.y));
    return wide_negated_if(size, signs.x != signs.y);
}

fn uint64_remainder(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(wide_subtract(a, wide_multiply(uint64_divide(a, b), b)), b, all(b == vec2(0u)));
}

fn int64_remainder(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(wide_subtract(a, wide_multiply(int64_divide(a, b), b)), b, all(b == vec2(0u)));
}

fn int64_modulo(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let rest = int64_remainder(a, b);
    let wraps = any(rest != vec2(0u)) & (wide_is_negative(rest) != wide_is_negative(b));
    return select(rest, wide_add(rest, b), wraps);
}

fn uint64_power(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    var result = vec2(1u, 0u);
    var base = a;
    for (var rest = b; any(rest != vec2(0u)); rest = (rest >> vec2(1u)) | vec2(rest.y << 31u, 0u)) {
        result = select(result, wide_multiply(result, base), (rest.x & 1u) != 0u);
        base = wide_multiply(base, base);
    }
    return result;
}

fn int64_power(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let is_unit = all(wide_negated_if(a, wide_is_negative(a)) == vec2(1u, 0u));
    let result = uint64_power(a, wide_negated_if(b, wide_is_negative(b)));
    return select(vec2(0u), result, is_unit | !wide_is_negative(b));
}
