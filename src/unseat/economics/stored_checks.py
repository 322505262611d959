"""Imports each analysis' check declarations, because a stored record may name any of them."""

from unseat.abtest import checks as abtest
from unseat.backtest import checks as backtest
from unseat.comparison import checks as comparison
from unseat.economics import checks as economics
from unseat.inference import checks as inference
from unseat.loadtest import checks as loadtest
from unseat.tables import checks as tables
from unseat.windows import checks as windows

CHECK_MODULES = (inference, comparison, backtest, windows, abtest, loadtest, tables, economics)
