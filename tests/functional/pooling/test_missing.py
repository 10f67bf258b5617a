"""Cells that are not data are left out, however the input marks them."""

import dask.array as da
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import cenote
from tests.sampling import Draw

KELVIN = np.array([[280, 281], [282, -9999]])
PLANE = {"axes": (0, 1), "device": "reference"}
BY_HAND = {
    "max_pool": np.max,
    "min_pool": np.min,
    "sum_pool": np.sum,
    "avg_pool": np.mean,
    "mode_pool": lambda cells: min(cells, key=lambda x: (-np.sum(cells == x), x)),
}


def by_hand(reduce, x, kernel, stride, padding, least):
    """A masked result, from each window's unmasked cells."""
    padded = np.ma.masked_all(np.add(x.shape, 2 * padding), x.dtype)
    padded[padding : padding + x.shape[0], padding : padding + x.shape[1]] = x
    starts = [range(0, size - kernel + 1, stride) for size in padded.shape]
    y = np.ma.masked_all(list(map(len, starts)))
    for i, j in np.ndindex(y.shape):
        cells = padded[starts[0][i] :, starts[1][j] :][:kernel, :kernel].compressed()
        if len(cells) >= least:
            y[i, j] = reduce(cells.astype(float))
    return y


@pytest.mark.parametrize("name", BY_HAND)
@pytest.mark.parametrize("seed", range(6))
def test_each_way_to_mark_cells_gives_the_result_by_hand(name, seed):
    draw, rng = Draw(seed), np.random.default_rng(seed)
    dtype = ["uint8", "int16", "float32", "float64", "int64", ">u2"][seed]
    x = np.ma.masked_array(rng.integers(0, 4, (7, 9)).astype(dtype), rng.random((7, 9)) < 0.5)
    window, least = (draw.randint(2, 3), draw.randint(1, 2), draw.randint(0, 1)), draw.randint(1, 3)
    expected = by_hand(BY_HAND[name], x, *window, least)
    options = {"axes": (0, 1), "min_count": least if least > 1 else None}
    options |= {"count_padding": False} if name == "avg_pool" else {}
    options["device"] = "cpu" if seed == 1 else "reference"

    def pool(x, **more):
        y = getattr(cenote, name)(x, *window, **options, **more)
        return y.compute(scheduler="sync") if isinstance(x, da.Array) else y

    for y in (pool(x), pool(da.from_array(x, (4, 5)))):
        np.testing.assert_array_equal(np.ma.getmaskarray(y), expected.mask)
        np.testing.assert_allclose(y.compressed(), expected.compressed(), 1e-6)
    plain = getattr(cenote, name)(x.data, *window, **PLANE)
    for marked in (x.filled(99), da.from_array(x.filled(99), (4, 5))):
        y = pool(marked, nodata=99)
        np.testing.assert_allclose(y, expected.filled(99), 1e-6)
        assert y.dtype == plain.dtype
    y = pool(x.astype(float).filled(np.nan), nodata=np.nan)
    np.testing.assert_allclose(y, expected.filled(np.nan))


def test_whatever_converts_to_a_masked_array_is_one():
    with netCDF4.Dataset("kelvin.nc", "w", diskless=True) as file:
        file.createDimension("y", 2), file.createDimension("x", 2)
        variable = file.createVariable("t", "f4", ("y", "x"), fill_value=-9999)
        variable[:] = 1
        assert cenote.relu(variable).tolist() == [[1, 1], [1, 1]]  # nothing is masked yet
        variable[:] = KELVIN
        for x in (variable, list(variable[:])):
            assert cenote.avg_pool(x, 2, **PLANE, skip_nan=True).tolist() == [[281]]
            assert cenote.min_pool2d(x, 2, **PLANE).tolist() == [[280]]
            with pytest.raises(cenote.ArgumentError, match="masked"):
                cenote.relu(x)


def test_masked_chunks_that_dask_does_not_announce_are_refused():
    x = da.from_array(np.ma.masked_less(KELVIN, 0), 1, meta=np.empty((0, 0), int))
    with pytest.raises(cenote.ArgumentError, match="masked"):
        cenote.avg_pool(x, 2, **PLANE).compute()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [{}, {"dtype": "int16"}, {"dtype": "int16", "scale_factor": 0.25, "add_offset": 273.0}],
    ids=["float", "integer", "packed"],
)
def test_the_attributes_of_xarrays_zarr_are_honoured(version, encoding):
    store, kelvin = zarr.storage.MemoryStore(), xr.DataArray(KELVIN, dims=("y", "x"), name="t")
    encoding = {"t": {"_FillValue": -9999, **encoding}}
    kelvin.where(kelvin > 0).to_zarr(
        store, encoding=encoding, zarr_format=version, consolidated=False
    )
    raw = xr.open_zarr(store, mask_and_scale=False, consolidated=False).t
    for x in (zarr.open_array(store, path="t"), raw):
        assert np.asarray(cenote.avg_pool(x, 2, **PLANE)).tolist() == [[281]]
    nothing = cenote.avg_pool(raw, 2, **PLANE, min_count=4)
    assert xr.decode_cf(nothing.to_dataset()).t.isnull().all()


def test_a_zarr_array_is_lazy_and_its_own_fill_value_is_data():
    vast = zarr.create_array({}, shape=(100_000, 100_000), dtype="f8", chunks=(2000, 2000))
    assert cenote.max_pool(vast, 2, axes=(0, 1)).shape == (50_000, 50_000)
    names = {"_ARRAY_DIMENSIONS": ["y", "x"]}
    x = zarr.create_array(
        {}, data=np.array([[0, 4]]), fill_value=0, attributes=names, zarr_format=2
    )
    assert cenote.avg_pool(x, (1, 2), **PLANE).compute().tolist() == [[2]]
    assert cenote.avg_pool(x, (1, 2), **PLANE, out=np.empty((1, 1))).tolist() == [[2]]


def test_nan_still_spreads_unless_it_is_skipped():
    x = np.array([1, np.nan, -1, 4, -1, -1])
    pooled = [cenote.avg_pool(x, 3, axes=0, nodata=-1, skip_nan=skip) for skip in (False, True)]
    np.testing.assert_array_equal(pooled, [[np.nan, 4], [1, 4]])


def test_counted_padding_and_divisors_leave_out_only_what_is_missing():
    x = np.array([6, 9, 9, 9, 9])
    assert cenote.avg_pool(x, 3, 3, 1, axes=0, nodata=9).tolist() == [3, 9]
    assert cenote.avg_pool(x, 2, axes=0, nodata=9, divisor=4).tolist() == [1.5, 9]
    assert cenote.lp_pool(np.array([3.0, 9, 4]), 2, 3, axes=0, nodata=9).tolist() == [5]
    assert cenote.global_avg_pool(KELVIN, **PLANE, nodata=-9999) == 281
    assert cenote.adaptive_max_pool(x, 2, axes=0, nodata=9).tolist() == [6, 9]


def test_an_index_never_points_at_a_missing_cell():
    x = np.array([255, 0, 255, 255, 1, 2], "uint8")
    y, indices = cenote.max_pool(x, 2, axes=0, nodata=255, return_indices=True)
    assert (y.tolist(), indices.tolist()) == ([0, 255, 2], [1, -1, 5])


def test_an_ignored_label_still_beats_a_missing_cell():
    x = np.array([0, 0, 5, 5, 5, 7])
    assert cenote.mode_pool(x, 3, axes=0, nodata=0, ignore=5).tolist() == [5, 7]


def test_keep_dtype_rounds_halves_to_even_and_never_onto_the_mark():
    x = np.array([1, 2, 2, 3, -1, 1, 0, 0], "int8")
    for held in (x, da.from_array(x, 3)):
        y = cenote.avg_pool(held, 2, axes=0, keep_dtype=True)
        np.testing.assert_array_equal(np.asarray(y), np.array([2, 2, 0, 0], "int8"), strict=True)
    assert cenote.avg_pool(x, 2, axes=0, keep_dtype=True, nodata=0).tolist() == [2, 2, 1, 0]
    assert cenote.avg_pool(x * 40, 2, axes=0, keep_dtype=True, divisor=1).tolist() == [
        120,
        127,
        0,
        0,
    ]
    assert (
        cenote.global_avg_pool(np.full(5000, 7, "uint8"), axes=0, keep_dtype=True).dtype == "uint8"
    )


@pytest.mark.parametrize(
    ("x", "options", "words"),
    [
        (KELVIN.astype("uint8"), {"nodata": -9999}, "no uint8 value"),
        (KELVIN, {"nodata": "none"}, "no int64 value"),
        (KELVIN, {"min_count": 1.5}, "no count"),
        (KELVIN, {"min_count": 5}, "give nodata"),
        (cenote.Tensor(KELVIN), {"nodata": 0}, "for arrays"),
        (np.ma.masked_all((2, 2)), {"out": np.empty((1, 1))}, "masked cells"),
    ],
)
def test_mistakes(x, options, words):
    with pytest.raises(cenote.ArgumentError, match=words):
        cenote.max_pool(x, 2, **PLANE, **options)
