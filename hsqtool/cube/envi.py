"""Cubes as ENVI header and data pairs."""

import json
import math
import re
import textwrap
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from hsqtool.cube import layout
from hsqtool.cube.core import Cube, check_shape, stored_type
from hsqtool.cube.envi_header import Header
from hsqtool.cube.errors import DataError, note, reading
from hsqtool.cube.inputs import Source
from hsqtool.cube.meta import FORMAT, Meta, check_format, nm_per_unit, wavelengths_in
from hsqtool.cube.packing import unpacked

_ORDERS = {"bip": "yxb", "bil": "ybx", "bsq": "byx"}
_DATA_SUFFIXES = ("", ".img", ".dat", ".sli", ".hyspex", ".raw", ".bin", ".bip", ".bil", ".bsq", ".cube")
_OTHER_FORMATS = (".hdr", ".h5", ".hdf5", ".tif", ".tiff", ".csv", ".txt", ".json", ".png", ".jpg", ".xml", ".log")
_OWN_KEY = "hsqtool metadata"


def header_beside(data: Path) -> Path | None:
    """Return the header of a data file: ``x.hdr`` or ``x.raw.hdr`` for ``x.raw``."""
    if data.suffix.lower() in _OTHER_FORMATS:
        return None
    names = {f"{stem}.hdr".lower() for stem in (data.name, data.stem)}
    found = [
        path for path in data.parent.iterdir() if path.name.lower() in names and path.stem in (data.name, data.stem)
    ]
    if len(found) > 1:
        raise DataError(f"{data}: both {found[0].name} and {found[1].name} could be its header; name the right one")
    return found[0] if found else None


def _namesakes(header: Path) -> list[Path]:
    """Return the files that could hold a header's data, whatever extension their vendor chose."""
    return sorted(
        path
        for path in header.parent.iterdir()
        if header.stem in (path.name, path.stem) and path.suffix.lower() not in _OTHER_FORMATS and path.is_file()
    )


def _find_data(header: Path, size: int, stated: str) -> Path:
    candidates = _namesakes(header)
    if not candidates and stated and (beside := header.with_name(re.split(r"[\\/]", stated)[-1])).is_file():
        candidates = [beside]
    if not candidates:
        raise DataError(f"its data file is missing: there is no {header.stem}.img, .raw or the like beside it")
    fits = [path for path in candidates if path.stat().st_size == size]
    if len(fits) > 1:
        raise DataError(f"both {fits[0].name} and {fits[1].name} could be its data; name the right one instead")
    return (fits or candidates)[0]


def read(path: Path, data: Path | None = None) -> Cube:
    """Open an ENVI pair. Scale factors, gains, ignore values and bad bands are applied here, once."""
    from spectral.io import envi

    name = str(data or path)
    with reading(str(path), "an ENVI header"):
        header = Header(Source.open(path).text())
        fields: dict[str, Any] = {key: header.integer(key) for key in ("samples", "lines", "bands", "data type")}
        fields |= {key: header.integer(key, 0) for key in ("header offset", "byte order")}
        fields["interleave"] = header.text("interleave", "bsq" if fields["bands"] == 1 else "").lower()
        for key, allowed in (
            ("interleave", _ORDERS),
            ("byte order", (0, 1)),
            ("data type", (1, 2, 3, 4, 5, 12, 13, 14, 15)),
        ):
            if fields[key] not in allowed:
                raise DataError(f"'{key}' is '{fields[key]}', but must be one of {', '.join(map(str, allowed))}")
        for key in ("file compression", "major frame offsets", "minor frame offsets"):
            if re.search("[1-9]", header.text(key)):
                raise DataError(f"'{key}' is not supported; save the cube as plain ENVI")
        envi.check_compatibility(fields)
        params = envi.gen_params(fields)
        dtype, shape = np.dtype(params.dtype), (params.nrows, params.ncols, params.nbands)
        if library := "library" in header.text("file type").lower():
            shape = (params.nrows, params.nbands, params.ncols)
        check_shape(shape, str(path))
        size = params.offset + math.prod(shape) * dtype.itemsize
        source = Source.open(data or _find_data(path, size, header.text("data file")))
        if source.size != size:
            raise DataError(
                f"describes {size:,} bytes ({' x '.join(map(str, shape))} {dtype.name}) but {source.name} has"
                f" {source.size:,}; the copy is partial, or the header's size or data type is wrong"
            )
        if not header.text("byte order") and dtype.itemsize > 1:
            note(f"{path}: no byte order is given; taken as little-endian")
        fetch = layout.contiguous(
            source, params.offset, shape, dtype, "yxb" if library else _ORDERS[fields["interleave"]]
        )
        return _unpack(Cube(shape, stored_type(dtype), _meta(header, shape, str(path)), fetch, name), header)


def _meta(header: Header, shape: layout.Shape, name: str) -> Meta:
    rows, _, bands = shape
    fields: dict[str, Any] = {}
    wavelengths, fwhm, names = (
        header.numbers("wavelength", bands),
        header.numbers("fwhm", bands),
        header.names("band names"),
    )
    if wavelengths is not None:
        unit = header.text("wavelength units").lower().replace("unknown", "") or header.text("z plot titles")
        if factor := nm_per_unit(wavelengths, unit, name):
            fields["wavelength_nm"] = (wavelengths * factor).round(9)
            fields["fwhm_nm"] = None if fwhm is None else (fwhm * factor).round(9)
    elif len(names) == bands:
        fields["wavelength_nm"] = wavelengths_in(names)
        if fields["wavelength_nm"] is None:
            fields["band_name"] = names
    if len(spectra := header.names("spectra names")) == rows:
        fields["row_label"] = {"name": spectra}
    if exposure := header.number("tint"):  # Specim's integration time, in ms
        fields["exposure_ms"] = np.full(bands, exposure)
    if own := header.text(_OWN_KEY):
        stored = json.loads(unquote("".join(own.split())))
        check_format(stored.pop("hsqtool_format"))
        fields |= stored
    return Meta(**fields)


def _unpack(cube: Cube, header: Header) -> Cube:
    bands = cube.shape[2]
    gain, offset, good = (header.numbers(key, bands) for key in ("data gain values", "data offset values", "bbl"))
    divisor = header.number("reflectance scale factor")
    if divisor is not None and not 0 < divisor < math.inf:
        raise DataError(f"'reflectance scale factor' is {divisor:g}, but must be above zero")
    scale = (np.ones(bands) if gain is None else gain) / (divisor or 1)
    if good is not None and not good.all():
        note(f"{cube.name}: {np.count_nonzero(good == 0)} bands that its header lists as bad (bbl) are invalid")
        scale[good == 0] = np.nan
    shift = 0.0 if offset is None else offset / (divisor or 1)
    return unpacked(cube, scale=scale, offset=shift, missing=header.number("data ignore value"))


def data_path(header: Path) -> Path:
    """Return where a new pair's data goes: over the old data, so that no reader can find that instead."""
    old = [path for path in _namesakes(header) if path.name == header.stem or path.suffix.lower() in _DATA_SUFFIXES]
    if len(old) > 1:
        raise DataError(f"{header}: {old[0].name} and {old[1].name} would both pass for its data; choose another name")
    return old[0] if old else header.with_suffix(".img")


def write_header(path: Path, cube: Cube) -> None:
    """Write the header for a cube stored row by row."""
    from spectral.io import envi

    def braced(text: str) -> str:  # GDAL reads lines of at most 10,000 characters
        return "{\n" + textwrap.fill(text, 100, break_on_hyphens=False) + "}"

    def listed(items: Any) -> str:
        return braced(", ".join(re.sub(r"[^ -~]|[,{};=]", "_", str(item)) for item in items))

    own = {"hsqtool_format": FORMAT} | cube.meta.to_json()
    fields = dict(zip(("lines", "samples", "bands"), map(str, cube.shape), strict=True))
    fields |= {"header offset": "0", "file type": "ENVI Standard", "interleave": "bip"}
    fields |= {"data type": envi.dtype_to_envi[cube.dtype.char], "byte order": str(int(not np.little_endian))}
    if "wavelength_nm" in own:
        fields |= {"wavelength units": "Nanometers", "wavelength": listed(own.pop("wavelength_nm"))}
        if "fwhm_nm" in own:
            fields["fwhm"] = listed(own.pop("fwhm_nm"))
    if "band_name" in own:
        fields["band names"] = listed(own["band_name"])
    encoded = quote(json.dumps(own, separators=(",", ":")), safe='":[]/')
    fields[_OWN_KEY] = "{\n" + "\n".join(encoded[at : at + 100] for at in range(0, len(encoded), 100)) + "}"
    envi.write_envi_header(str(path), fields)


def origin(source: Source) -> str | None:
    """Return ``result`` if hsqtool wrote this header."""
    own = Header(source.text()).text(_OWN_KEY)
    return "result" if own and json.loads(unquote("".join(own.split())))["history"] else None
