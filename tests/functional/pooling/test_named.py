"""A DataArray in gives what xarray's `coarsen` gives."""

import numpy as np
import pytest
import xarray as xr

import cenote


@pytest.fixture
def air(rng):
    values = rng.normal(280, 5, (5, 9, 14))
    values[rng.random(values.shape) < 0.3] = values[0, :3, :4] = np.nan
    coords = {
        "time": xr.date_range("2020-01-01", periods=5),
        "lat": ("lat", np.linspace(60, 20.3, 9, dtype="float32"), {"units": "degrees_north"}),
        "lon": np.arange(14) * 3,
        "area": (("lat", "lon"), rng.random((9, 14))),
        "height": 2,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "air", {"units": "K"})


def assert_like(got, expected):
    np.testing.assert_allclose(got.values, expected.values, 1e-12)
    xr.testing.assert_identical(got.copy(data=expected.data), expected)


@pytest.mark.parametrize("boundary", ["trim", "pad"])
@pytest.mark.parametrize(
    ("name", "method"), [("avg", "mean"), ("max", "max"), ("min", "min"), ("sum", "sum")]
)
def test_values_coordinates_and_attributes_are_coarsens(air, name, method, boundary):
    for window in ({"lat": 3, "lon": 4}, {"lon": 2, "time": 2}):
        expected = getattr(air.coarsen(window, boundary=boundary), method)(keep_attrs=True)
        options = {"axes": tuple(window), "ceil_mode": boundary == "pad", "device": "reference"}
        assert_like(getattr(cenote, f"{name}_pool")(air, [*window.values()], **options), expected)


def test_a_lazy_one_stays_lazy(air):
    y = cenote.avg_pool(air.chunk(lat=4), 2, axes=("lat", "lon"))
    assert y.chunks is not None
    assert_like(y.compute(), air.coarsen(lat=2, lon=2, boundary="trim").mean(keep_attrs=True))


def test_without_axes_names_spare_time_unless_the_layout_fits(air):
    assert cenote.max_pool(air, 2).shape == cenote.max_pool2d(air, 2).shape == (5, 4, 7)
    assert cenote.max_pool(air.transpose("lat", "lon", "time"), 2).shape == (4, 7, 5)
    assert cenote.max_pool2d(air.expand_dims(level=3), 2).shape == (3, 5, 4, 7)
    assert cenote.max_pool(air.expand_dims(z=4), 2).shape == (2, 5, 4, 7)
    assert cenote.max_pool(xr.DataArray(np.ones((2, 4, 4, 2))), 2).shape == (2, 2, 2, 2)
    with pytest.raises(cenote.ArgumentError, match="no axis 'latitude'; use 'time', 'lat', 'lon'"):
        cenote.max_pool(air, 2, axes="latitude")


def test_other_windows_lie_at_their_centres(air):
    smooth = cenote.avg_pool(air, 3, 1, "same", axes=("time", "lat"), count_padding=False)
    assert_like(smooth, air.rolling(time=3, lat=3, center=True, min_periods=1).mean())
    assert cenote.max_pool(air, 4, 5, axes="lon").lon.values.tolist() == [4.5, 19.5, 34.5]
    assert cenote.adaptive_max_pool(air, 3, axes="lon").lon.values.tolist() == [6, 19.5, 33]
    y, indices = cenote.max_pool(air, 2, axes="lon", return_indices=True)
    assert indices.coords.equals(y.coords)


def test_the_dates_of_a_climate_models_calendar_have_centres(air):
    times = cenote.avg_pool(air.convert_calendar("noleap"), 2, 1, axes="time").time
    assert times.dt.calendar == "noleap"
    assert times.dt.strftime("%d %H").values.tolist() == ["01 12", "02 12", "03 12", "04 12"]


def test_global_pooling_drops_the_axes(air):
    expected = air.mean(("lat", "lon"), keep_attrs=True)
    assert_like(cenote.global_avg_pool(air, axes=("lat", "lon")), expected)


def test_labels_have_no_mean(air):
    air = air.assign_coords(lon=list("abcdefghijklmn"))
    with pytest.warns(UserWarning, match="'lon' has no mean"):
        assert "lon" not in cenote.max_pool(air, 2, axes="lon").coords


@pytest.mark.parametrize("plane", [("row", "col"), ("Rows", "Columns")])
def test_rows_and_columns_are_a_plane(plane):
    stack = xr.DataArray(np.ones((4, 8, 6)), dims=("time", *plane))
    assert cenote.avg_pool(stack, 2).shape == (4, 4, 3)
