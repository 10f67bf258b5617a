"""Arrays that follow the CF conventions, in NetCDF files and in xarray's Zarr."""

from pathlib import Path

import netCDF4
import ngff_zarr
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr

from tests.cli.pooling_files import noise, pool, refusal

pytestmark = pytest.mark.usefixtures("small_tiles_in_a_folder")

WRITERS = {
    "in.nc:air": lambda data: data.to_netcdf("in.nc"),
    "in.nc": lambda data: data.to_netcdf("in.nc", format="NETCDF3_CLASSIC", unlimited_dims="time"),
    "in.zarr/air": lambda data: data.to_zarr("in.zarr", zarr_format=2, consolidated=False),
    "in.zarr:air": lambda data: data.to_zarr("in.zarr", zarr_format=3, consolidated=False),
}
ENCODINGS = {
    "NaN": {},
    "float": {"_FillValue": -9999.0},
    "integer": {"_FillValue": -9999, "dtype": "int16"},
    "packed": {"_FillValue": -9999, "dtype": "int16", "scale_factor": 0.5, "add_offset": 273.0},
}


@pytest.fixture
def air(rng):
    values = 250.0 + noise((3, 21, 31))
    values[rng.random(values.shape) < 0.6] = np.nan
    coords = {
        "time": xr.date_range("2020", periods=3),
        "lat": 60.0 - np.arange(21),
        "lon": np.arange(31.0),
    }
    return xr.DataArray(values, coords, name="air", attrs={"units": "K"})


@pytest.mark.parametrize("encoding", ENCODINGS.values(), ids=ENCODINGS)
@pytest.mark.parametrize("source", WRITERS)
def test_the_result_is_coarsens(air, source, encoding):
    air.encoding = encoding
    WRITERS[source](air)
    assert "coordinates, attributes ['units']" in pool(f"{source} out.npy --avg --kernel 2")
    np.testing.assert_allclose(
        np.load("out.npy"), air.coarsen(lat=2, lon=2, boundary="trim").mean()
    )


def test_names_counts_and_marks_go_through_a_pyramid(air):
    air.encoding = ENCODINGS["integer"]
    air.to_netcdf("in.nc")
    pool("in.nc:air out.zarr --max --kernel 3 --axes LON --min-count 2 --levels 2")
    for level in "12":
        windows = air.coarsen(lon=3, boundary="trim")
        air = windows.max().where(windows.count() >= 2)
        stored = zarr.open_array(f"out.zarr/{level}")
        np.testing.assert_array_equal(stored[...], air.fillna(-9999).astype("int16"), strict=True)
        assert stored.attrs["_FillValue"] == -9999


def test_levels_and_members_are_mixed_only_when_named(air):
    air.expand_dims(member=2, level=[1000, 850]).to_netcdf("in.nc")
    for options, shape in [("", (2, 2, 3, 10, 15)), ("--axes level", (2, 1, 3, 21, 31))]:
        pool(f"in.nc out.npy --avg --kernel 2 {options}")
        assert np.load("out.npy").shape == shape


@pytest.mark.parametrize(
    ("names", "y", "x"),
    [
        ("time lev j i", {}, {}),
        ("ocean_time s_rho eta_rho xi_rho", {}, {}),
        ("time depth a b", {"axis": "Y"}, {"units": "degrees_E"}),
        ("time depth a b", {"units": "degrees_north"}, {"standard_name": "longitude"}),
    ],
)
def test_an_oceans_depths_and_times_stay_apart(names, y, x):
    dims = names.split()
    coords = {
        name: (name, np.arange(4), attrs) for name, attrs in zip(dims[2:], (y, x), strict=True)
    }
    coords |= {"true_lat": (dims[2:], noise((4, 4))), "run": (dims[0], ["ab", "cd"])}
    data = xr.DataArray(noise((2, 2, 4, 4), "float32"), coords, dims)
    data.to_netcdf("in.nc", format="NETCDF3_CLASSIC")
    pool("in.nc out.npy --avg --kernel 2")
    np.testing.assert_allclose(
        np.load("out.npy"), data.variable.coarsen(dict.fromkeys(dims[2:], 2), "mean")
    )


def test_sizes_for_every_axis_pool_them_all(tmp_path, air):
    air.to_netcdf("in.nc")
    pool("in.nc out.npy --max --kernel 3,1,2")
    np.testing.assert_array_equal(
        np.load("out.npy"), air.coarsen(time=3, lon=2, boundary="trim").max()
    )
    assert "for ['lat', 'lon']" in refusal("in.nc out.npy --max --kernel 1,1,2,2", tmp_path)


@pytest.mark.parametrize("order", ["band lat lon", "lon band lat"])
@pytest.mark.parametrize("way", [1, -1], ids=["north up", "south up"])
def test_an_even_grid_is_placed_in_a_tiff(air, way, order):
    air = air.drop_vars("time").rename(time="band").drop_attrs()[:, ::way]
    air.transpose(*order.split()).to_netcdf("in.nc")
    assert not pool("in.nc out.tif --avg --kernel 3")
    coarse = air.coarsen(lat=3, lon=3, boundary="trim").mean()
    with tifffile.TiffFile("out.tif") as file:
        np.testing.assert_allclose(file.pages[0].asarray(), coarse)
        matrix = np.reshape(file.pages[0].tags[34264].value, (4, 4))
    np.testing.assert_allclose((matrix @ [4.5, 2.5, 0, 1])[:2], [coarse.lon[4], coarse.lat[2]])


def test_a_datasets_store_suggests_its_grid(tmp_path, air):
    air.rename("wind").to_zarr("in.zarr", consolidated=False)
    assert str(Path("in.zarr/wind")) in refusal("in.zarr out.npy --avg --kernel 2", tmp_path)


def test_a_grid_becomes_an_image_with_the_axes_that_viewers_know(air):
    air.transpose("lon", "time", "lat").to_netcdf("in.nc")
    assert "axis names ['lat', 'lon', 'time']" in pool("in.nc out.ome.zarr --levels 1")
    half = ngff_zarr.from_ngff_zarr("out.ome.zarr", validate=True).images[1]
    assert (half.scale, half.translation["x"]) == ({"t": 1, "y": 2, "x": 2}, 0.5)
    np.testing.assert_allclose(half.data, air.coarsen(lat=2, lon=2, boundary="trim").mean())


def test_groups_unsigned_bytes_and_cells_never_written(tmp_path):
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("y", 1), file.createDimension("x", 4)
        file.createGroup("day").createVariable("t", "f4", ("y", "x"))[0, :1] = 7
        count = file.createVariable("count", "i1", ("y", "x"), fill_value=-1)
        count[:], count._Unsigned = [[-56, -1, 2, 4]], "true"
    for name, means in {"day/t": [7, np.nan], "count": [200, 3]}.items():
        pool(f"in.nc:{name} out.npy --avg --kernel 2")
        np.testing.assert_array_equal(np.load("out.npy"), [means])
    pool("in.nc:count out.npy --avg --kernel 2 --nodata 2")
    assert np.load("out.npy").tolist() == [[200, 4]]
    assert "as in in.nc:count" in refusal("in.nc out.npy --max --kernel 1", tmp_path)
    assert "no variable 'air'" in refusal("in.nc:air out.npy --max --kernel 1", tmp_path)


@pytest.mark.parametrize("unlimited", [(), ["time"]], ids=["fixed", "records"])
@pytest.mark.parametrize(
    "form", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA"]
)
def test_a_cut_file_is_refused(tmp_path, air, form, unlimited):
    air.attrs |= {"note": "élevé", "range": np.array([1, 2, 3], "int16"), "empty": ""}
    air.encoding = ENCODINGS["packed"]
    air.to_netcdf("whole.nc", format=form, unlimited_dims=unlimited, engine="netcdf4")
    pool("whole.nc out.npy --max --kernel 2")
    for size in (-8, 2000, 40):
        Path("in.nc").write_bytes(Path("whole.nc").read_bytes()[:size])
        assert "cannot read" in refusal("in.nc:air out.npy --max --kernel 2", tmp_path)
