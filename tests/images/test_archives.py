import stat
import struct
import tarfile
import unicodedata
import zipfile

import pytest

from coverset.errors import InvalidInput, TooLarge, UnreadableImage
from coverset.images import File, Limits, image_files, is_archive, open_files, parallel_map
from tests.images.encoding import file, swatch, tar_of, zip_of

PACKERS = {
    "zip": zip_of,
    "zip-stored": lambda members: zip_of(members, zipfile.ZIP_STORED),
    "zip-bzip2": lambda members: zip_of(members, zipfile.ZIP_BZIP2),
    "zip-lzma": lambda members: zip_of(members, zipfile.ZIP_LZMA),
    "tar": tar_of,
    "tar-gz": lambda members: tar_of(members, "gz"),
    "tar-bz2": lambda members: tar_of(members, "bz2"),
    "tar-xz": lambda members: tar_of(members, "xz"),
}
MEMBERS = {"b/2.png": swatch(2), "a/1.png": swatch(1), "a/empty": b""}
JUNK = ["__MACOSX/a/._1.png", "a/._1.png", ".DS_Store", "a/Thumbs.db", ".git/config", "~$labels.xlsx", "desktop.ini"]


@pytest.fixture(params=PACKERS)
def pack(request):
    return PACKERS[request.param]


@pytest.fixture
def unpack(tmp_path):
    def contents(data, **limits):
        (path := tmp_path / "upload").write_bytes(data)
        with open_files(path, Limits(**limits), scratch=tmp_path) as files:
            assert list(tmp_path.iterdir()) == [path]
            return dict(parallel_map(outcome, files, 4))

    return contents


def outcome(member):
    try:
        return member.name, member.read()
    except (UnreadableImage, TooLarge) as error:
        return member.name, type(error)


def test_members_come_in_order_without_junk(pack, unpack):
    assert list(unpack(pack(dict.fromkeys(JUNK, b"junk") | MEMBERS)).items()) == list(MEMBERS.items())


def test_members_can_be_read_on_many_threads(pack, unpack):
    members = {f"{number}.bin": bytes([number]) * 9000 for number in range(40)}
    assert unpack(pack(members)) == members


def test_a_folder_is_read_in_name_order_and_its_links_are_followed(tmp_path):
    for name, data in (MEMBERS | dict.fromkeys(JUNK, b"junk")).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    (tmp_path / "b/circle").symlink_to(tmp_path)
    (tmp_path / "c.png").symlink_to("a/1.png")
    (tmp_path / "d.png").symlink_to("gone")
    with open_files(tmp_path) as files:
        assert list(map(outcome, files)) == [*sorted(MEMBERS.items()), ("c.png", swatch(1)), ("d.png", UnreadableImage)]


def test_archives_are_known_by_content(pack, tmp_path):
    (tmp_path / "a.png").write_bytes(pack(MEMBERS))
    (tmp_path / "b.zip").write_bytes(swatch(0))
    assert [is_archive(tmp_path / name) for name in ("a.png", "b.zip", "missing", ".")] == [True, False, False, False]


def test_names_are_only_text(pack, unpack):
    names = ["../../up.png", "/root.png", "./win\\dows.png", unicodedata.normalize("NFD", "bénin/é.png")]
    assert list(unpack(pack(dict.fromkeys(names, b"x")))) == ["up.png", "root.png", "win/dows.png", "bénin/é.png"]


def test_utf8_names_that_macos_does_not_flag(unpack):
    assert list(unpack(zip_of({"bXXXnin.png": b"x"}).replace(b"XXX", "e\u0301".encode()))) == ["bénin.png"]


def test_links_are_not_followed_out_of_an_archive(unpack):
    def link(name, kind, target):
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, target
        return member

    links = link("soft", tarfile.SYMTYPE, __file__), link("hard", tarfile.LNKTYPE, __file__)
    members = {"a": b"x", link("copy", tarfile.LNKTYPE, "a"): b""} | dict.fromkeys(links, b"")
    assert unpack(tar_of(members)) == {"a": b"x", "copy": b"x", "soft": UnreadableImage, "hard": UnreadableImage}
    soft = zipfile.ZipInfo("soft")
    soft.external_attr = stat.S_IFLNK << 16
    assert unpack(zip_of({soft: __file__})) == {"soft": UnreadableImage}


def test_a_truncated_archive_is_refused(pack, unpack):
    data = pack(MEMBERS).rstrip(b"\0")
    with pytest.raises(InvalidInput, match="truncated"):
        unpack(data[: len(data) * 3 // 4])


def test_a_tar_that_stops_between_members_is_refused(unpack):
    data = tar_of(MEMBERS)
    for broken in (data[:1024], data[:1024] + b"?" + data[1025:]):
        with pytest.raises(InvalidInput, match="damaged"):
            unpack(broken)


def test_a_compressed_tar_with_a_wrong_checksum_is_refused(unpack):
    data = tar_of(MEMBERS, "gz")
    with pytest.raises(InvalidInput, match="damaged"):
        unpack(data[:-8] + bytes(4) + data[-4:])


def test_one_damaged_member_leaves_the_rest_readable(unpack):
    data = zip_of({"a": b"first", "b": b"second"}, zipfile.ZIP_STORED).replace(b"first", b"f1rst")
    assert unpack(data) == {"a": UnreadableImage, "b": b"second"}


def patch_directory(data, offset, value):
    start = data.index(b"PK\x01\x02") + offset
    return data[:start] + value + data[start + len(value) :]


@pytest.mark.parametrize(("offset", "value", "cause"), [(8, b"\x01", "encrypted"), (10, b"\x09", "Deflate64")])
def test_a_zip_that_cannot_be_unpacked_says_why(unpack, offset, value, cause):
    with pytest.raises(InvalidInput, match=cause):
        unpack(patch_directory(zip_of(MEMBERS), offset, value))


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_that_understates_its_size_is_damaged(unpack, method):
    assert unpack(patch_directory(zip_of({"a": bytes(10**5)}, method), 24, struct.pack("<I", 9))) == {
        "a": UnreadableImage
    }


def test_other_files_are_refused(unpack, tmp_path):
    with pytest.raises(InvalidInput, match="not a ZIP or tar"):
        unpack(b"7z\xbc\xaf\x27\x1c")
    with pytest.raises(InvalidInput, match="no folder or archive"), open_files(tmp_path / "missing"):
        pass


def test_limits(pack, unpack):
    data = pack({"a": bytes(10), "large": bytes(5000), "b": bytes(10)})
    assert unpack(data, files=3, image_bytes=10) == {"a": bytes(10), "large": TooLarge, "b": bytes(10)}
    with pytest.raises(TooLarge, match="COVERSET_MAX_FILES"):
        unpack(data, files=2)
    with pytest.raises(TooLarge, match="COVERSET_MAX_UNPACKED_BYTES"):
        unpack(data, unpacked_bytes=5000)


@pytest.mark.parametrize("pack", [zip_of, tar_of])
def test_junk_is_bounded_too(pack, unpack):
    with pytest.raises(TooLarge, match="COVERSET_MAX_FILES"):
        unpack(pack({f".{number}": b"" for number in range(200)}), files=10)


def test_only_tables_and_documents_are_not_images():
    def damaged():
        raise UnreadableImage

    side = [file(name, "text") for name in ("README", "x/LICENSE.txt", "labels.CSV", "notes.md", "a/.DS_Store")]
    kept = [file("scan.txt", swatch(0)), file("README", swatch(0)), file("1.2.3", "?"), file("readme.png", "")]
    kept.append(File("unknown.txt", 1, damaged))
    assert image_files(side + kept) == kept
