// Whose images they are.

import { field, h } from "./dom.js";

export function subjectFields(hint) {
  const input = () => h("input", { maxlength: 256, autocomplete: "off", spellcheck: "false" });
  const [patient, reference] = [input(), input()];
  return {
    fields: [field("Patient", patient, hint), field("Accession number", reference, hint)],
    read: () => ({ patient: patient.value.trim(), reference: reference.value.trim() }),
  };
}

export const subjectParts = ({ patient, reference }) =>
  [patient && `Patient ${patient}`, reference && `Accession number ${reference}`].filter(Boolean);

export const subjectInWords = (subject) => subjectParts(subject).join(" · ") || "No patient given";
