"""Binary files that hsqtool does not read, so that each is refused by its name and with the way out."""

from typing import NamedTuple

from hsqtool.cube.errors import DataError
from hsqtool.cube.formats._contract import Evidence, Format, Frame, Opening, Origin

_AS_TEXT = "export it as text or CSV"
_AS_TIFF = "export it as TIFF"
_WITH_FIJI = "open it in Fiji with Bio-Formats, and save it as OME-TIFF"
_UNPACK = "unpack it first"
_PDF = b"%PDF-"
_PDF_FIGURE_MARK = b"/Creator (Matplotlib"


class _Kind(NamedTuple):
    """A kind of file, known by the end of its name or by its first bytes."""

    what: str
    way_out: str
    suffixes: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()


_KINDS = (
    _Kind("an SPC spectrum (GRAMS or Shimadzu)", _AS_TEXT, (".spc",)),
    _Kind("a Princeton Instruments SPE file", f"{_AS_TEXT}, or as TIFF, from LightField or WinSpec", (".spe",)),
    _Kind("a Nuance or Vectra .im3 cube", f"{_WITH_FIJI}, or export its bands as TIFFs", (".im3",)),
    _Kind("an Andor SIF file", "export it as ASCII or TIFF from Solis", (".sif",), (b"Andor Technology Multi",)),
    _Kind("a Renishaw WDF file", f"{_AS_TEXT} from WiRE", (".wdf",), (b"WDF1",)),
    _Kind("a Horiba LabSpec file", _AS_TEXT, (".l6s", ".l6m", ".ngs", ".ngc")),
    _Kind("a Thorlabs SPF2 spectrum", _AS_TEXT, (".spf2",)),
    _Kind("a JASCO spectrum", _AS_TEXT, (".jws",)),
    _Kind("an Ocean Optics project or processed spectrum", _AS_TEXT, (".procspec", ".ocv")),
    _Kind("a microscope's own file", _WITH_FIJI, (".oib", ".oif", ".oir", ".vsi", ".zvi", ".ics", ".dv")),
    _Kind("a DICOM image", _AS_TIFF, (".dcm",)),
    _Kind("a FITS file", _AS_TIFF, (".fits", ".fit"), (b"SIMPLE  =",)),
    _Kind("an HDF4 file", "convert it with h4toh5", (), (b"\x0e\x03\x13\x01",)),
    _Kind("a netCDF file of version 5", "convert it with 'nccopy -k nc4'", (), (b"CDF\x05",)),
    _Kind("a Python pickle, which could run code", "save the array with numpy.save", (".pkl", ".pickle", ".pt")),
    _Kind("a picture", "save the original data as TIFF or PNG", (".bmp", ".gif", ".webp"), (b"GIF87a", b"GIF89a")),
    _Kind(
        "a JPEG, with values that compression has altered",
        "use the original, as TIFF or PNG; a photograph can be saved as PNG",
        (),
        (b"\xff\xd8\xff",),
    ),
    _Kind("a PDF document", "export the numbers as CSV", (), (_PDF,)),
    _Kind("compressed", _UNPACK, (".zip", ".7z", ".tar"), (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")),
    _Kind("bare values", "put its ENVI header beside it, with .hdr", (".raw", ".img", ".bil", ".bip", ".bsq")),
)


def _kind_of(opening: Opening) -> _Kind | None:
    """Return what a file is. A name alone counts only for a binary file, since text is saved under any."""
    suffix = opening.path.suffix.lower() if b"\0" in opening.start else None
    return next((kind for kind in _KINDS if suffix in kind.suffixes or opening.start.startswith(kind.signatures)), None)


def _refuse(opening: Opening) -> list[Frame]:
    kind = _kind_of(opening)
    assert kind is not None
    raise DataError(f"{opening.name}: is {kind.what}, which hsqtool does not read; {kind.way_out}")


def _origin(opening: Opening) -> Origin:
    """Of all these kinds, hsqtool writes only figures as PDF."""
    is_figure = opening.start.startswith(_PDF) and _PDF_FIGURE_MARK in opening.path.read_bytes()
    return Origin.RESULT if is_figure else Origin.FOREIGN


FORMAT = Format(
    suffixes=(),
    evidence=Evidence.SUSPICION,
    recognises=lambda opening: bool(_kind_of(opening)),
    read=_refuse,
    origin=_origin,
)
