"""Reading the report of a failed check."""

import re

import pytest

from tinygrad_like.autograd import GradcheckError


def failure(check, *args, **options):
    with pytest.raises(GradcheckError) as caught:
        check(*args, **options)
    return str(caught.value)


def field(report, label):
    """The text after a label, or None if the report has no such line."""
    found = re.search(rf"^  {label}  +(.*)$", report, re.M)
    return found and found[1]


def repeated(report, **names):
    """The report that the call to paste gives."""
    return failure(eval, report.split("To repeat it:\n")[1].strip(), names)
