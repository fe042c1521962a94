"""A report: which launches it shows, their tables, and the folder and page that are written of them.

`writing` and `page` import Matplotlib and Jinja. They are not imported here, so that printing tables needs neither.
"""

from .sections import LaunchChoice, TableRequest, choose, make_report, make_tables, open_storages

__all__ = ["LaunchChoice", "TableRequest", "choose", "make_report", "make_tables", "open_storages"]
