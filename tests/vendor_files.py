"""LIF and ND2 files, which have no public writer, put together for the tests and the benchmarks."""

import struct
from pathlib import Path


def write_lif(path, stack, *, channels, dimension="", attachment=""):
    """Write uint16 planes (band, row, column) as so many channels, or else along one of Leica's dimensions."""
    bands, rows, columns = stack.shape
    plane_bytes = stack[0].nbytes

    def along(number, size, stride):
        return (
            f'<DimensionDescription DimID="{number}" NumberOfElements="{size}" Origin="5e-7" Length="2e-8" Unit="m"'
            f' BitInc="0" BytesInc="{stride}"/>'
        )

    described = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="12" NameOfMeasuredQuantity="" Min="0" Max="4095"'
        f' Unit="" LUTName="Green" IsLUTInverted="0" BytesInc="{plane_bytes * channel}" BitInc="0"/>'
        for channel in range(channels)
    )
    dimensions = along(1, columns, 2) + along(2, rows, 2 * columns)
    dimensions += along(dimension, bands, plane_bytes) if dimension else ""
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="x"><Data><Experiment/></Data><Children>'
        f'<Element Name="scan"><Data><Image><ImageDescription><Channels>{described}</Channels>'
        f"<Dimensions>{dimensions}</Dimensions></ImageDescription>"
        f'<Attachment Name="HardwareSetting">{attachment}</Attachment></Image></Data>'
        f'<Memory Size="{stack.nbytes}" MemoryBlockID="M"/></Element></Children></Element></LMSDataContainerHeader>'
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, stack.nbytes, 0x2A, 1) + "M".encode("utf-16-le")
    Path(path).write_bytes(header + block + stack.tobytes())


def nikon_variant(name, value):
    """Encode a value as the metadata chunks of an ND2 do."""
    label = f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict):
        items = b"".join(nikon_variant(*item) for item in value.items())
        kind, body = 11, struct.pack("<IQ", len(value), 14 + len(label) + len(items)) + items + bytes(8 * len(value))
    elif isinstance(value, str):
        kind, body = 8, f"{value}\0".encode("utf-16-le")
    else:
        kind, body = (6, struct.pack("<d", value)) if isinstance(value, float) else (3, struct.pack("<I", value))
    return bytes([kind, len(name) + 1]) + label + body


def write_nd2(path, images, planned, is_calibrated=False):
    """Write uint16 images (row, column, band) as a time series, with bands every 10 nm from 500."""
    rows, columns, bands = images[0].shape

    def channel(nm):
        peak = {"pPoint": {"Point0": {"eType": 4, "dWavelength": nm, "dTValue": 1.0}}}
        return {"sDescription": f"dye {nm:g}", "uiCompCount": 1, "pFluorescentProbe": {"m_EmissionSpectrum": peak}}

    attributes = {"uiWidth": columns, "uiWidthBytes": 2 * columns * bands, "uiHeight": rows, "uiComp": bands}
    attributes |= {"uiSequenceCount": len(images), "uiBpcInMemory": 16, "uiBpcSignificant": 12}
    planes = {
        "uiCount": bands,
        "sPlaneNew": {f"a{band}": channel(500.0 + 10 * band) for band in range(bands)},
        "sSampleSetting": {f"a{band}": {"dExposureTime": 10.0 + band} for band in range(bands)},
    }
    loop = {"eType": 1, "uLoopPars": {"uiCount": planned, "dStart": 0.0, "dPeriod": 1.0, "dDuration": 0.0}}
    chunks = {
        b"ImageAttributesLV!": nikon_variant("SLxImageAttributes", attributes),
        b"ImageMetadataLV!": nikon_variant("SLxExperiment", loop),
        b"ImageMetadataSeqLV|0!": nikon_variant(
            "SLxPictureMetadata", {"sPicturePlanes": planes, "bCalibrated": int(is_calibrated), "dCalibration": 0.65}
        ),
    }
    chunks |= {b"ImageDataSeq|%d!" % time: bytes(8) + image.tobytes() for time, image in enumerate(images)}

    def chunk(name, data, name_bytes=32):
        return struct.pack("<IIQ", 0x0ABECEDA, name_bytes, len(data)) + name.ljust(name_bytes, b"\0") + data

    content = chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"))
    index = b""
    for name, data in chunks.items():
        index += name + struct.pack("<QQ", len(content), len(data))
        content += chunk(name, data, 4072)
    index += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    Path(path).write_bytes(content + chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", index))
