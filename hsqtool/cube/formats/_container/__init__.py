"""Cubes among another program's variables, as HDF5, netCDF, MATLAB and NumPy hold them."""

from hsqtool.cube.axes import parse_axes
from hsqtool.cube.errors import note
from hsqtool.cube.formats._container.axis_order import infer_axes
from hsqtool.cube.formats._container.contents import Contents
from hsqtool.cube.formats._container.pixel_size import pixel_size_mm
from hsqtool.cube.formats._container.settings import with_exposure, with_own_names
from hsqtool.cube.formats._container.spectral import find_spectral
from hsqtool.cube.formats._contract import Frame, Opening
from hsqtool.cube.formats._variables import cube_shape, cubes_of, packing_of
from hsqtool.cube.inputs import InputFile
from hsqtool.cube.meta import Meta

__all__ = ["Contents", "frames_in"]


def frames_in(contents: Contents, opening: Opening, file: InputFile, known: Meta | None = None) -> list[Frame]:
    """Return the cubes of a container, adding their wavelengths, settings and packing to what is `known`."""
    data = contents.data
    spectral = find_spectral(contents)
    if opening.axes:
        axes = parse_axes(opening.axes, len(data.shape))[:: -1 if data.is_reversed else 1]
    else:
        axes = infer_axes(data, spectral, file.name)
    bands = cube_shape(data, axes)[2]
    meta = known or Meta()
    if spectral and spectral.count == bands:
        meta = meta.replace(wavelength_nm=spectral.wavelength_nm)
    elif spectral:
        note(f"{file.name}: its {spectral.count} wavelengths do not fit {bands} bands, and are left out")
    meta = with_own_names(meta, contents, axes)
    if meta.setting("exposure_ms") is None:
        meta = with_exposure(meta, contents, axes)
    meta = meta.replace(pixel_size_mm=meta.pixel_size_mm or pixel_size_mm(contents, axes))
    packing = packing_of(data.attributes)
    return [Frame(cube, packing) for cube in cubes_of(data, axes, meta, file)]
