"""From the files that labs bring to pixels, labels and patients."""

from coverset.images.archives import is_archive, open_files
from coverset.images.decoding import decode, prepare
from coverset.images.files import File, image_files
from coverset.images.labelled import LabelledImage, LabelledSet, Level, read_labelled
from coverset.images.layouts.label_table import COLUMN_SYNONYMS
from coverset.images.limits import Limits
from coverset.images.names import find_name, name_key
from coverset.images.opening import list_labelled, open_labelled
from coverset.images.parallel import in_groups, parallel_map
from coverset.images.preprocessing import Pixels, PreparedImage, Preprocessing, prepare_decoded
from coverset.images.scan import LabelledScan
from coverset.images.synthetic import control_files, draw
from coverset.images.tables import Row, Table, find_header, read_table

__all__ = [
    "COLUMN_SYNONYMS",
    "File",
    "LabelledImage",
    "LabelledScan",
    "LabelledSet",
    "Level",
    "Limits",
    "Pixels",
    "PreparedImage",
    "Preprocessing",
    "Row",
    "Table",
    "control_files",
    "decode",
    "draw",
    "find_header",
    "find_name",
    "image_files",
    "in_groups",
    "is_archive",
    "list_labelled",
    "name_key",
    "open_files",
    "open_labelled",
    "parallel_map",
    "prepare",
    "prepare_decoded",
    "read_labelled",
    "read_table",
]
