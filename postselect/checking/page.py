"""Findings as a Markdown page."""

import re

from postselect.checking.claims import Finding, Findings


def page(findings: Findings, title: str, preface: str) -> str:
    """Every entry in a table, after the entries that need a comment, in full."""
    lines = [f"# {_text(title)}", "", *[preface, ""] * bool(preface), _text(findings.summary())]
    if distinct := findings.distinct():
        lines += ["", "## Findings", ""]
        lines += [f"{k}. {_text(finding)}" for k, finding in enumerate(distinct, 1)]
    sections: dict[str, list[Finding]] = {"Refuted or undecided": [], "Notes": []}
    for f in findings:
        if f.label != f.verdict:
            sections.setdefault(_text(f.label.capitalize()), []).append(f)
        elif f.verdict in ("refuted", "undecided"):
            sections["Refuted or undecided"].append(f)
        elif f.claim.note:
            sections["Notes"].append(f)
    sections["Notes"] = sections.pop("Notes")
    for heading, members in sections.items():
        lines += ["", f"## {heading}"] * bool(members)
        for finding in members:
            lines += ["", f"### {_text(finding.id)}", "", _text(finding.claim.note), ""]
            lines += ["    " + line for line in _without_note(finding)]
    lines += [
        "",
        "## Every entry",
        "",
        "| Entry | Verdict | Statement | Grounds |",
        "|---" * 4 + "|",
    ]
    for f in findings:
        grounds = f.claim.defines or "; ".join(n or t.method for n, t in f.trials.items())
        lines.append(f"| {' | '.join(map(_text, [f.id, f.label, f.claim.says, grounds]))} |")
    return "\n".join(lines) + "\n"


def _without_note(finding: Finding) -> list[str]:
    return [line for line in repr(finding).splitlines() if line.strip() != finding.claim.note]


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<|$&])", r"\\\1", " ".join(text.split()))
