// Functions on floats. A shader gets those that it calls; a blank line ends each.
// A driver may assume that NaN and infinity never occur, so both are found by their bits.

fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u;
}

fn with_sign_of(magnitude: f32, x: f32) -> f32 {
    return from_bits((bitcast<u32>(magnitude) & 0x7fffffffu) | (bitcast<u32>(x) & 0x80000000u));
}

// An integer that is ordered as the floats are. Both zeros give 0.
fn ordered(x: f32) -> i32 {
    let bits = bitcast<i32>(x);
    return select(bits, -(bits & 0x7fffffff), bits < 0);
}

fn float_less(a: f32, b: f32) -> bool {
    return (ordered(a) < ordered(b)) & !is_nan(a) & !is_nan(b);
}

fn float_at_most(a: f32, b: f32) -> bool {
    return (ordered(a) <= ordered(b)) & !is_nan(a) & !is_nan(b);
}

fn float_equal(a: f32, b: f32) -> bool {
    return (ordered(a) == ordered(b)) & !is_nan(a);
}

// NaN wins.
fn larger(a: f32, b: f32) -> f32 {
    return select(a, b, is_nan(b) | float_less(a, b));
}

fn smaller(a: f32, b: f32) -> f32 {
    return select(a, b, is_nan(b) | float_less(b, a));
}

// Rounds to nearest even, which pack2x16float need not do.
fn float16_bits(x: f32) -> u32 {
    let size = bitcast<u32>(x) & 0x7fffffffu;
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    let subnormal = u32(round(from_bits(min(size, 0x38800000u)) * 16777216.0));
    let bits = select(select(normal, subnormal, size < 0x38800000u), 0x7e00u, is_nan(x));
    return bits | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn bfloat16_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, is_nan(x));
}

// Rounded half to even, moved by `zero`, and held within 256 codes. NaN gives the least.
fn to_code(x: f32, zero: f32, least: f32) -> f32 {
    return select(clamp(round(x) + zero, least, least + 255.0), least, is_nan(x));
}

fn square_root(x: f32) -> f32 {
    return select(select(x, sqrt(x), is_finite(x)), from_bits(0x7fc00000u), ordered(x) < 0);
}

fn exponential(x: f32) -> f32 {
    let y = select(exp(x), 0.0, float_less(x, -104.0));
    return select(select(y, from_bits(0x7f800000u), float_less(88.72283, x)), x, is_nan(x));
}

// Exact to its last digits near 0 too, where the built-in log is only exact to 2^-21.
fn log1p(x: f32) -> f32 {
    let s = x / (2.0 + x);
    let q = s * s;
    let series = 1.0 + q * (1.0 / 3.0 + q * (0.2 + q * (1.0 / 7.0 + q * (1.0 / 9.0 + q / 11.0))));
    return select(rough_logarithm(1.0 + x), 2.0 * s * series, float_less(abs(x), 0.4));
}

fn rough_logarithm(x: f32) -> f32 {
    let y = select(select(x, log(x), is_finite(x)), from_bits(0xff800000u), ordered(x) == 0);
    return select(y, from_bits(0x7fc00000u), ordered(x) < 0);
}

fn logarithm(x: f32) -> f32 {
    return select(rough_logarithm(x), log1p(x - 1.0), float_less(abs(x - 1.0), 0.4));
}

fn expm1(x: f32) -> f32 {
    let tail = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x / 5040.0));
    let series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * tail)));
    return select(exponential(x) - 1.0, series, float_less(abs(x), 0.4));
}

fn f32_power(a: f32, b: f32) -> f32 {
    let size = select(exponential(b * logarithm(abs(a))), 1.0, float_equal(abs(a), 1.0));
    let is_whole = float_equal(floor(b), b);
    let is_odd = is_whole & is_finite(b) & (floor(b * 0.5) != b * 0.5);
    let is_undefined = is_nan(b) | (float_less(a, 0.0) & is_finite(a) & !is_whole);
    let y = select(select(size, with_sign_of(size, a), is_odd), from_bits(0x7fc00000u), is_undefined);
    return select(y, 1.0, (ordered(b) == 0) | float_equal(a, 1.0));
}

// Long division, a bit of the quotient at a time, so that nothing is rounded.
fn f32_remainder(a: f32, b: f32) -> f32 {
    if !is_finite(a) | is_nan(b) | (abs(b) < 1.1754944e-38) {
        return from_bits(0x7fc00000u);
    }
    let divisor = bitcast<u32>(b) & 0x7fffffffu;
    var rest = bitcast<u32>(a) & 0x7fffffffu;
    while rest >= divisor {
        let multiple = divisor + ((rest - divisor) & 0x7f800000u);
        rest = bitcast<u32>(from_bits(rest) - from_bits(multiple));
    }
    return with_sign_of(from_bits(rest), a);
}

fn f32_modulo(a: f32, b: f32) -> f32 {
    let rest = f32_remainder(a, b);
    let wraps = (ordered(rest) != 0) & ((ordered(rest) < 0) != (ordered(b) < 0));
    return with_sign_of(select(rest, rest + b, wraps), b);
}

// Near 0 its Taylor series; elsewhere Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
fn erf(x: f32) -> f32 {
    let q = x * x;
    let tail = -1.0 / 42.0 + q * (1.0 / 216.0 - q / 1320.0);
    let near = 1.1283792 * x * (1.0 + q * (-1.0 / 3.0 + q * (0.1 + q * tail)));
    let size = smaller(abs(x), 6.0);
    let t = 1.0 / (1.0 + 0.3275911 * size);
    let p = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
    return select(with_sign_of(1.0 - t * p * exp(-size * size), x), near, float_less(q, 0.25));
}

fn sigmoid(x: f32) -> f32 {
    let e = exponential(-abs(x));
    return select(1.0, e, ordered(x) < 0) / (1.0 + e);
}

// The built-in tanh overflows to NaN on some drivers.
fn tangent(x: f32) -> f32 {
    let e = expm1(-2.0 * abs(x));
    return with_sign_of(e / (e + 2.0), x);
}

fn elu(x: f32, alpha: f32) -> f32 {
    return select(alpha * expm1(x), x, ordered(x) > 0);
}

fn hardsigmoid(x: f32, alpha: f32, beta: f32) -> f32 {
    return select(clamp(x * alpha + beta, 0.0, 1.0), x, is_nan(x));
}

// The sum is exact near the kink at -3, where x / 6 + 0.5 would lose every digit.
fn hardswish(x: f32) -> f32 {
    return x * (1.0 / 6.0) * clamp(x + 3.0, 0.0, 6.0);
}

// The fraction of a turn in an angle of at least 1/2, in 64 bits. The built-in sin and cos are
// only exact between -π and π. Of 1/2π it takes the bits that the exponent leaves after the point.
fn turns_of(size: f32) -> vec2<u32> {
    var inverse = array(0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u);
    let bits = bitcast<u32>(size);
    let first = clamp(bits >> 23u, 118u, 254u) - 118u;
    let upper = vec2(inverse[first / 32u + 1u], inverse[first / 32u]);
    let lower = vec2(inverse[first / 32u + 2u], upper.x) >> vec2(1u);
    let window = (upper << vec2(first % 32u)) | (lower >> vec2(31u - first % 32u));
    return wide_multiply(vec2((bits & 0x7fffffu) | 0x800000u, 0u), window);
}

// The sine of an angle that is not negative, `lead` quarter turns on.
fn sine_after(size: f32, lead: u32) -> f32 {
    let turns = turns_of(size);
    let is_small = float_less(size, 0.75);
    let nearest = select((turns.y + 0x20000000u) >> 30u, 0u, is_small);
    let rest = int64_to_float(vec2(turns.x, turns.y - (nearest << 30u))) * 3.4061216e-19;
    let r = select(rest, size, is_small);
    let q = r * r;
    let odd = r * (1.0 + q * (-1.0 / 6.0 + q * (1.0 / 120.0 + q * (-1.0 / 5040.0 + q / 362880.0))));
    let even = 1.0 + q * (-0.5 + q * (1.0 / 24.0 + q * (-1.0 / 720.0 + q / 40320.0)));
    let y = select(odd, even, ((nearest + lead) & 1u) != 0u);
    return select(from_bits(0x7fc00000u), select(y, -y, ((nearest + lead) & 2u) != 0u), is_finite(size));
}

fn sine(x: f32) -> f32 {
    return from_bits(bitcast<u32>(sine_after(abs(x), 0u)) ^ (bitcast<u32>(x) & 0x80000000u));
}

// The built-in atan may be 4,096 last places off. From the nearest of 0, π/4 and π/2, a series does.
fn arctangent(x: f32) -> f32 {
    let size = smaller(abs(x), 1e30);
    let middle = select(vec3(size - 1.0, size + 1.0, 0.7853982), vec3(-1.0, size, 1.5707964), size > 2.4142137);
    let parts = select(middle, vec3(size, 1.0, 0.0), size < 0.41421357);
    let t = parts.x / parts.y;
    let q = t * t;
    let tail = 1.0 / 9.0 + q * (-1.0 / 11.0 + q * (1.0 / 13.0 - q / 15.0));
    let series = 1.0 + q * (-1.0 / 3.0 + q * (0.2 + q * (-1.0 / 7.0 + q * tail)));
    return select(with_sign_of(parts.z + t * series, x), x, is_nan(x));
}
