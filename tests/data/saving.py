"""Files as bytes, in the formats that tests read."""

import io
import zipfile

import xlsxwriter


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def workbook(**sheets):
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"default_date_format": "dd/mm/yy"}) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return stream.getvalue()


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()
