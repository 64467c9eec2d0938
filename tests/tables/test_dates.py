"""Dates as people write them are the moments that `datetime` says."""

from datetime import UTC, datetime

import polars as pl
import pytest

from subspan.tables.dates import any_dates

SPELLINGS = {
    "2019-03-04": [
        *("2019-03-04", "2019/3/4", "2019.03.04", " 2019-03-04 ", "2019-03-04Z", "2019-03-04+02:00", "20190304"),
        *("04/03/2019", "4-3-2019", "4.3.2019", "4. 3. 2019", "04.03.19", "4/3/19", "04-Mar-19", "04-MAR-2019"),
        *("4 Mar 2019", "4th March 2019", "March 4, 2019", "Mar. 4th 2019", "Monday, March 4, 2019"),
        *("1551657600", "1551657600000", "1551657600000000", "1551657600000000000", "43528", "+2019-03-04T00:00:00Z"),
    ],
    "2019-03-04 18:00": [
        *("2019-03-04T18:00:00Z", "2019-03-04 18:00", "2019-03-04 18:00:00.000000+00:00", "2019-03-04 18:00:00 UTC"),
        *("2019-03-05T03:30:00+09:30", "2019-03-04 13:00:00-05", "Mon, 04 Mar 2019 19:00:00 +0100"),
        *("4/3/19 6:00 PM", "March 4, 2019, 6:00 pm", "20190304T180000Z", "20190304180000", "43528.75", "43528,75"),
    ],
    "2019-03-04 18:00:00.25": ["2019-03-04T18:00:00.250Z", "1551722400250"],
    "2019-03-01": ["2019-03", "2019/3", "03/2019", "March 2019", "Mar-2019", "201903", "2019-03-00"],
    "2019-01-01": ["2019", "+2019-00-00T00:00:00Z"],
    "1998-12-31": ["31.12.98", "31 Dec 98"],
    "1950-01-01": ["1950", "-631152000"],
}


@pytest.mark.parametrize("moment", SPELLINGS)
def test_spellings_of_one_moment(moment):
    cells = SPELLINGS[moment]
    seconds = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()
    read = any_dates(pl.Series(cells), "day first")
    assert dict(zip(cells, read, strict=True)) == dict.fromkeys(cells, seconds)


def test_what_is_no_date_is_null():
    cells = ["soon", "2019-02-30", "2019-13", "20191345", "2019-03-04 25:00", "12/31/2020", "12345", "inf", "1e300"]
    assert any_dates(pl.Series(cells), "day first").to_list() == [None] * len(cells)
