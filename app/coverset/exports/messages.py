"""The formats that laboratory systems read. A row here gives the routes, and a file in a watched folder's results."""

from collections.abc import Callable
from textwrap import wrap
from typing import Any, NamedTuple

from coverset import __version__
from coverset.errors import InvalidInput
from coverset.exports.findings import Finding, Item

# HL7 keeps names that begin with 99 for local codes.
_HL7_CODES, _FHIR_CODES = "99COVERSET", "urn:coverset:code"
# Strict readers take no more in one repetition of a text.
_LONGEST_LINE = 199
# hl7apy's own escaping lets text such as \\H\\ through as a command, and line breaks too.
_ESCAPES = str.maketrans(
    {**dict.fromkeys([*range(32), 0x7F, 0x85, 0x2028, 0x2029], " ")}
    | {ord(character): f"\\{letter}\\" for character, letter in zip("\\|^&~", "EFSTR", strict=True)}
)


class MessageFormat(NamedTuple):
    name: str
    short_name: str
    suffix: str
    media_type: str
    description: str
    write: Callable[[Finding], str]


def hl7_message(finding: Finding) -> str:
    from hl7apy.core import Message

    if '""' in (whose := finding.whose):
        raise InvalidInput("An id of two quotation marks means none in HL7. Give the real one.")
    message, at = Message("ORU_R01", version="2.5.1"), f"{finding.at:%Y%m%d%H%M%S%z}"
    header = {3: "COVERSET", 7: at, 9: ("ORU", "R01", "ORU_R01"), 10: finding.id[-20:], 11: "P", 18: "UNICODE UTF-8"}
    _fill(message.msh, header)
    result = message.add_group("ORU_R01_PATIENT_RESULT")
    if whose.patient:
        id = (whose.patient, "", "", whose.authority) if whose.authority else whose.patient
        # A name is required, and U says that it isn't given.
        _fill(result.add_group("ORU_R01_PATIENT").add_segment("PID"), {1: "1", 3: id, 5: (*[""] * 6, "U")})
    order, summary = result.add_group("ORU_R01_ORDER_OBSERVATION"), finding.summary
    request = {1: "1", 3: whose.reference or finding.id, 4: (summary.code, summary.title, _HL7_CODES), 7: at}
    _fill(order.add_segment("OBR"), request | {20: finding.id, 22: at, 24: "LAB", 25: "P"})
    for number, item in enumerate([summary, *finding.items], 1):
        fields = {
            1: str(number),
            2: "TX",
            3: (item.code, item.title, _HL7_CODES),
            4: str(number),
            11: "P",
        }
        _fill(segment := order.add_group("ORU_R01_OBSERVATION").add_segment("OBX"), fields)
        # Escaping can treble a line.
        width = _LONGEST_LINE if item.text == item.text.translate(_ESCAPES) else _LONGEST_LINE // 3
        for line in wrap(item.text, width, break_on_hyphens=False):
            segment.add_field("OBX_5").value = line.translate(_ESCAPES)
    message.validate()
    return f"{message.to_er7()}\r"


def _fill(segment: Any, fields: dict[int, Any]) -> None:
    for number, value in fields.items():
        components = (value,) if isinstance(value, str) else value
        setattr(segment, f"{segment.name}_{number}", "^".join(each.translate(_ESCAPES) for each in components))


def fhir_report(finding: Finding) -> str:
    # These two resources are the same in R4 and R4B.
    from fhir.resources.R4B.diagnosticreport import DiagnosticReport

    def concept(item: Item) -> dict[str, object]:
        return {"coding": [{"system": _FHIR_CODES, "code": item.code, "display": item.title}], "text": item.title}

    common: dict[str, object] = {"status": "preliminary", "effectiveDateTime": finding.at}
    if patient := (whose := finding.whose).patient:
        id: dict[str, object] = {"value": _plain(patient)}
        if whose.authority:
            id |= {"system": whose.authority} if ":" in whose.authority else {"assigner": {"display": whose.authority}}
        common["subject"] = {"type": "Patient", "identifier": id}
    identifiers: list[object] = [{"system": "urn:coverset:answer", "value": finding.id}]
    if whose.reference:
        accession = {"coding": [{"system": "http://terminology.hl7.org/CodeSystem/v2-0203", "code": "ACSN"}]}
        identifiers.append({"type": accession, "value": _plain(whose.reference)})
    observations = [
        {"resourceType": "Observation", "id": f"item-{n}", "code": concept(item), "valueString": _plain(item.text)}
        for n, item in enumerate(finding.items, 1)
    ]
    report = {
        **{"id": finding.id, "identifier": identifiers, "code": concept(finding.summary), "issued": finding.at},
        "contained": [each | common for each in observations],
        "result": [{"reference": f"#{each['id']}"} for each in observations],
        "performer": [{"display": f"Coverset {__version__}"}],
        "conclusion": _plain(finding.summary.text),
    }
    return f"{DiagnosticReport.model_validate(report | common).model_dump_json(indent=2)}\n"


def _plain(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


MESSAGE_FORMATS = [
    MessageFormat("message.hl7", "hl7", ".hl7", "text/plain", "an HL7 v2.5.1 ORU^R01 message", hl7_message),
    MessageFormat(
        "report.fhir.json", "fhir", ".fhir.json", "application/fhir+json", "a FHIR R4 DiagnosticReport", fhir_report
    ),
]
