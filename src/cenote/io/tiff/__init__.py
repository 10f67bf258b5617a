"""TIFF and its dialects, OME-TIFF, ImageJ's and GeoTIFF, through tifffile."""
