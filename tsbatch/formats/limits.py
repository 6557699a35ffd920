"""States the limits on size and nesting that all readers share. The number of rows has none."""

MAX_ROW_CHARACTERS = 256 * 2**20
MAX_NESTING = 100
MAX_TITLE_LINES = 50
MAX_WORKBOOK_BYTES = 2**30
MAX_SHEET_ROWS = 2**20
"""No spreadsheet has more."""

TOO_LONG = f"the row is longer than the limit of {MAX_ROW_CHARACTERS // 2**20} MB. Shorten or remove it."
TOO_DEEP = f"lists or objects are nested deeper than the limit of {MAX_NESTING}. Flatten them."
WORKBOOK_TOO_LARGE = (
    f"the workbook unpacks to more than the limit of {MAX_WORKBOOK_BYTES // 2**30} GB. Save the sheet as CSV."
)
