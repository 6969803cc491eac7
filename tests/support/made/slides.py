"""Small slides in vendors' formats, written from their public descriptions."""

import io
import struct
from itertools import product

import imagecodecs
import numpy as np
import tifffile
import zarr
from PIL import Image
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, VLWholeSlideMicroscopyImageStorage, generate_uid

TILED = {"tile": (64, 64), "photometric": "rgb", "metadata": None}


def shrunk(pixels, factor):
    size = (pixels.shape[1] // factor, pixels.shape[0] // factor)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))


def encoded(pixels, kind="JPEG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=95, subsampling=0, **options)
    return buffer.getvalue()


def tiles(pixels, side=64):
    height, width = pixels.shape[:2]
    return [pixels[y : y + side, x : x + side] for y in range(0, height, side) for x in range(0, width, side)]


def write_svs(path, pixels, text=b"|MPP = 0.25", **options):
    description = b"Aperio Image Library v11\r\n256x256 (64x64)" + text
    tifffile.imwrite(path, pixels, description=description, **TILED | options)
    return path


def write_dicom(folder, pixels, series="1.2.3", prefix="level", suffix=".dcm"):
    folder.mkdir(exist_ok=True)
    for factor in (1, 2):
        level, data = shrunk(pixels, factor), Dataset()
        data.file_meta = FileMetaDataset()
        data.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
        data.SOPClassUID = VLWholeSlideMicroscopyImageStorage
        data.SOPInstanceUID, data.SeriesInstanceUID = generate_uid(entropy_srcs=[series, str(factor)]), series
        data.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
        data.DimensionOrganizationType = "TILED_FULL"
        data.TotalPixelMatrixRows, data.TotalPixelMatrixColumns = level.shape[:2]
        data.Rows = data.Columns = 64
        data.SamplesPerPixel, data.PhotometricInterpretation, data.PlanarConfiguration = 3, "YBR_FULL_422", 0
        data.BitsAllocated, data.BitsStored, data.HighBit, data.PixelRepresentation = 8, 8, 7, 0
        measures, group = Dataset(), Dataset()
        measures.PixelSpacing = [0.00025 * factor] * 2
        group.PixelMeasuresSequence = [measures]
        data.SharedFunctionalGroupsSequence = [group]
        data.NumberOfFrames = len(tiles(level))
        data.PixelData = encapsulate([encoded(tile) for tile in tiles(level)])
        data.save_as(folder / f"{prefix}{factor}{suffix}", enforce_file_format=True)
    return folder


def write_mrxs(path, pixels, left=192, top=128):
    """256 px of tissue at (left, top) on glass of 512 px that is otherwise unscanned, as is the tissue's last tile."""
    folder, glass = path.with_suffix(""), np.full((512, 512, 3), 255, np.uint8)
    folder.mkdir()
    path.write_bytes(encoded(shrunk(pixels, 4)))
    glass[top : top + 256, left : left + 256] = pixels
    scanned = [(x + left // 64, y + top // 64) for y in range(4) for x in range(4)][:-1]
    data, pages, sections = b"", [], ""
    for zoom in (0, 1):
        level, page = tiles(shrunk(glass, 2**zoom)), []
        for x, y in sorted({(x >> zoom, y >> zoom) for x, y in scanned}):
            tile = encoded(level[y * (8 >> zoom) + x], "PNG")
            page += [(y * 8 + x) << zoom, len(data), len(tile), 0]
            data += tile
        pages.append(page)
        sections += (
            f"[ZOOM{zoom}]\nOVERLAP_X=0\nOVERLAP_Y=0\nIMAGE_FORMAT=PNG\nIMAGE_FILL_COLOR_BGR=16777215\n"
            f"MICROMETER_PER_PIXEL_X={0.25 * 2**zoom}\nMICROMETER_PER_PIXEL_Y={0.25 * 2**zoom}\n"
            f"DIGITIZER_WIDTH=64\nDIGITIZER_HEIGHT=64\nIMAGE_CONCAT_FACTOR={zoom}\n"
        )
    head = b"01.02slide"
    start = len(head) + 16
    roots, lists = [len(head) + 8, 0], []
    for page in pages:
        roots.append(start + 4 * len(lists))
        lists += [0, roots[-1] + 8, len(page) // 4, 0, *page]
    (folder / "Index.dat").write_bytes(head + np.array(roots + lists, "<i4").tobytes())
    (folder / "Data0000.dat").write_bytes(data)
    (folder / "Slidedat.ini").write_text(
        "[GENERAL]\nSLIDE_ID=slide\nSLIDE_VERSION=1.9\nSLIDE_TYPE=SLIDE_TYPE_BRIGHTFIELD\nIMAGENUMBER_X=8\n"
        "IMAGENUMBER_Y=8\nOBJECTIVE_MAGNIFICATION=40\nCameraImageDivisionsPerSide=1\n"
        "[HIERARCHICAL]\nINDEXFILE=Index.dat\nHIER_COUNT=1\nHIER_0_NAME=Slide zoom level\nHIER_0_COUNT=2\n"
        "HIER_0_VAL_0_SECTION=ZOOM0\nHIER_0_VAL_1_SECTION=ZOOM1\nNONHIER_COUNT=1\nNONHIER_0_NAME=Other\n"
        "NONHIER_0_COUNT=1\nNONHIER_0_VAL_0=Nothing\n[DATAFILE]\nFILE_COUNT=1\nFILE_0=Data0000.dat\n" + sections
    )
    return path


def write_ndpi(path, pixels, offset_nm=(0, 0), focus_nm=(0,)):
    """A classic TIFF with 64-bit links, whose levels are each one JPEG with restart markers."""
    file, link = bytearray(b"II*\0" + bytes(8)), 4
    for factor, focus in product((1, 4), focus_nm):
        level = shrunk(pixels, factor)
        jpeg, start = encoded(level, restart_marker_blocks=4), len(file)
        file += jpeg + bytes(len(jpeg) % 2)
        scan = jpeg.index(b"\xff\xda") + 14
        restarts = [scan] + [at + 2 for at in range(scan, len(jpeg) - 1) if jpeg[at] == 255 and jpeg[at + 1] >> 3 == 26]
        height, width = level.shape[:2]
        tags = [
            *[(256, 4, [width]), (257, 4, [height]), (258, 3, [8] * 3), (259, 3, [7]), (262, 3, [6])],
            *[(271, 2, b"Hamamatsu\0"), (273, 4, [start]), (277, 3, [3]), (278, 4, [height]), (279, 4, [len(jpeg)])],
            *[(282, 5, [40_000 // factor, 1]), (283, 5, [40_000 // factor, 1]), (296, 3, [3])],
            *[(65420, 4, [1]), (65421, 11, [40 / factor]), (65422, 9, offset_nm[:1]), (65423, 9, offset_nm[1:])],
            *[(65424, 9, [focus]), (65426, 4, restarts)],
        ]
        entries = b""
        for code, kind, values in tags:
            value = struct.pack(f"<{len(values)}{ {2: 'B', 3: 'H', 4: 'I', 5: 'I', 9: 'i', 11: 'f'}[kind] }", *values)
            if len(value) > 4:
                file, value = file + value, struct.pack("<I", len(file))
            entries += struct.pack("<HHI4s", code, kind, 1 if kind == 5 else len(values), value)
        file[link : link + 8] = struct.pack("<Q", len(file))
        file += struct.pack("<H", len(tags)) + entries
        link = len(file)
        file += bytes(8 + 4 * len(tags))
    path.write_bytes(file)
    return path


def write_vms(path, pixels):
    for name, level in (("scan", pixels), ("map", shrunk(pixels, 4))):
        path.with_name(f"{name}.jpg").write_bytes(encoded(level, restart_marker_blocks=4))
    path.write_text(
        "[Virtual Microscope Specimen]\nNoLayers=1\nNoJpegColumns=1\nNoJpegRows=1\nImageFile=scan.jpg\n"
        "MapFile=map.jpg\nSourceLens=40\nPhysicalWidth=64000\nPhysicalHeight=64000\n"
    )
    return path


def write_scn(path, pixels, corners=((400, 240),), objectives=(40, 40)):
    """A macro picture of glass 1,024 px wide, and a scan of `pixels` at each corner."""
    scans = [(np.full((64, 64, 3), 99, np.uint8), 1024, (0, 0), 1)]
    scans += [(pixels, 256, corner, objective) for corner, objective in zip(corners, objectives, strict=False)]
    pages, images = [], ""
    for scan, side, (x, y), objective in scans:
        levels = [shrunk(scan, factor) for factor in (1, 4)]
        sizes = "".join(
            f'<dimension sizeX="{len(level)}" sizeY="{len(level)}" r="{r}" ifd="{len(pages) + r}"/>'
            for r, level in enumerate(levels)
        )
        pages += levels
        images += (
            f'<image name="{x}"><creationDate>2020-01-01</creationDate><device model="SCN400" version="1"/>'
            f'<pixels sizeX="{len(scan)}" sizeY="{len(scan)}">{sizes}</pixels>'
            f'<view sizeX="{side * 250}" sizeY="{side * 250}" offsetX="{x * 250}" offsetY="{y * 250}"/>'
            f"<scanSettings><objectiveSettings><objective>{objective}</objective></objectiveSettings>"
            "<illuminationSettings><numericalAperture>0.4</numericalAperture>"
            "<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings></image>"
        )
    text = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection name="c" sizeX="256000" sizeY="256000">{images}</collection></scn>'
    )
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for index, page in enumerate(pages):
            file.write(page, description=None if index else text, resolution=(40_000,) * 2, resolutionunit=3, **TILED)
    return path


def write_philips(path, pixels):
    """Its coarse level is padded to whole tiles, and only the spacing tells its true size."""

    def spacing(mm):
        return (
            f'<Attribute Name="DICOM_PIXEL_SPACING" PMSVR="IDoubleArray">&quot;{mm}&quot; &quot;{mm}&quot;</Attribute>'
        )

    levels = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(mm)}</DataObject>' for mm in (25e-5, 2e-3)
    )
    text = (
        '<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">'
        '<Attribute Name="PIM_DP_SCANNED_IMAGES" PMSVR="IDataObjectArray"><Array>'
        '<DataObject ObjectType="DPScannedImage"><Attribute Name="PIM_DP_IMAGE_TYPE" PMSVR="IString">WSI</Attribute>'
        f'{spacing(25e-5)}<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE" PMSVR="IDataObjectArray">'
        f"<Array>{levels}</Array></Attribute></DataObject></Array></Attribute></DataObject>"
    )
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, description=text, software="Philips DP v1.0", **TILED)
        padded = np.pad(shrunk(pixels, 8), ((0, 32), (0, 32), (0, 0)))
        file.write(padded, software="Philips DP v1.0", subfiletype=1, **TILED)
    return path


def write_bif(path, pixels, label=True):
    """Without its label page, OpenSlide refuses it."""
    xmp = b'<iScan Magnification="40" ScanRes="0.25"/>'
    pages = [(shrunk(pixels, 2**index), f"level={index} mag={40 >> index} quality=95") for index in (0, 1)]
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for index, (page, text) in enumerate([(pixels[:20, :50], "Label Image")] * label + pages):
            tags = [] if index else [(700, 1, len(xmp), xmp, False)]
            file.write(page, description=text, software="Ventana", extratags=tags, **TILED)
    return path


def write_qptiff(path, pixels):
    def options(kind):
        text = f"<PerkinElmer-QPI-ImageDescription><ImageType>{kind}</ImageType></PerkinElmer-QPI-ImageDescription>"
        return TILED | {"description": text, "software": "PerkinElmer-QPI"}

    with tifffile.TiffWriter(path) as file:
        file.write(pixels, resolution=(40_000, 40_000), resolutionunit=3, **options("FullResolution"))
        file.write(shrunk(pixels, 8), **options("Thumbnail") | {"tile": None})
        file.write(shrunk(pixels, 2), subfiletype=1, **options("ReducedResolution"))
    return path


def write_ome_tiff(path, pixels, axes="YXS", **metadata):
    options = {"tile": (64, 64), "photometric": "minisblack" if axes == "CYX" else "rgb", "compression": "zlib"}
    levels = [level if axes == "YXS" else level.transpose(2, 0, 1) for level in (pixels, shrunk(pixels, 2))]
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(levels[0], subifds=1, metadata={"axes": axes, **metadata}, **options)
        file.write(levels[1], subfiletype=1, **options)
    return path


def write_ome_zarr(path, pixels, version="0.4", axes="tczyx", inside="", unit="micrometer", size=0.25, labels=()):
    root = zarr.open_group(path, mode="a", zarr_format=2 if version == "0.4" else 3)
    group, datasets = root.create_group(inside) if inside else root, []
    for index in (0, 1):
        level = np.stack([shrunk(plane, 2**index) for plane in pixels.transpose(2, 0, 1)])
        level = level[None, :, None] if axes == "tczyx" else level.transpose(["cyx".index(axis) for axis in axes])
        chunks = [64 if axis in "yx" else 1 for axis in axes]
        shards = [2 * side for side in chunks] if version == "0.5" else None
        group.create_array(str(index), data=level, chunks=chunks, shards=shards)
        scale = [size * 2**index if axis in "yx" else 1 for axis in axes]
        datasets.append({"path": str(index), "coordinateTransformations": [{"type": "scale", "scale": scale}]})
    described = [{"name": axis} | ({"unit": unit} if unit and axis in "yx" else {}) for axis in axes]
    ome = {"multiscales": [{"axes": described, "datasets": datasets}]}
    ome["omero"] = {"channels": [{"label": label} for label in labels]}
    group.attrs.update(ome if version == "0.4" else {"ome": ome | {"version": version}})
    return path


def write_scanned_czi(path, pixels, codec=None, factors=(1, 2, 4), corner=(-7001, 333), side=96):
    """A mosaic with a pyramid, in the layout of the ZISRAW specification. `codec` may be "jpegxr"."""

    def segment(kind, body):
        return struct.pack("<16sQQ", kind, len(body), len(body)) + body

    body, entries, start = b"", [], 32 + 512
    for factor in factors:
        level = np.dstack([shrunk(plane, factor) for plane in pixels.transpose(2, 0, 1)])
        for index, (y, x) in enumerate(product(range(0, len(level), side), range(0, level.shape[1], side))):
            tile = np.ascontiguousarray(level[y : y + side, x : x + side])
            # Zeiss's reader wants the last byte of the pixel format's GUID to say BGR, where there is such a format.
            data = (
                imagecodecs.jpegxr_encode(tile).replace(b"\x8d\xc9\x0d", b"\x8d\xc9\x0c", 1)
                if codec
                else tile[..., ::-1].tobytes()
            )
            height, width = tile.shape[:2]
            axes = [(b"X", corner[0] + x * factor, width * factor, 0, width)]
            axes += [(b"Y", corner[1] + y * factor, height * factor, 0, height), (b"C", 0, 1, 0, 1), (b"S", 0, 1, 0, 1)]
            axes += [(b"M", index, 1, 0, 1)] * (factor == 1)
            fields = 2 + tile.itemsize, start + len(body), 0, 4 * bool(codec), 2 * (factor > 1), len(axes)
            entries.append(struct.pack("<2siqiiB5xi", b"DV", *fields))
            entries[-1] += b"".join(struct.pack("<4siifi", *axis) for axis in axes)
            body += segment(
                b"ZISRAWSUBBLOCK", (struct.pack("<iiq", 0, 0, len(data)) + entries[-1]).ljust(256, b"\0") + data
            )
    directory = segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    distances = "".join(f'<Distance Id="{axis}"><Value>2.5E-07</Value></Distance>' for axis in "XY")
    text = (
        f"<ImageDocument><Metadata><Information><Image><SizeX>{pixels.shape[1]}</SizeX><SizeY>{len(pixels)}</SizeY>"
        f"<SizeS>1</SizeS></Image></Information><Scaling><Items>{distances}</Items></Scaling></Metadata></ImageDocument>"
    )
    places = start + len(body), start + len(body) + len(directory)
    header = segment(b"ZISRAWFILE", struct.pack("<ii8x32xiqqiq", 1, 0, 0, *places, 0, 0).ljust(512, b"\0"))
    path.write_bytes(
        header + body + directory + segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(text)) + text.encode())
    )
    return path
