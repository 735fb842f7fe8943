"""The estimates of a session's running calls, held so that calls made in parallel cannot pass a cap together."""

from msgspec import Struct, structs

from tripcoil.detectors.budgets.ledger import Ledger, Totals


class Hold(Struct, eq=False, gc=False):
    estimate: Totals
    accounts: tuple[str, ...]


class Holds:
    """Needs the engine's lock. Most calls run alone, so an estimate is added up only once another call is checked."""

    def __init__(self) -> None:
        self._running: dict[Hold, bool] = {}  # oldest first, with whether it is in the sums
        self._sums = Ledger()

    def __len__(self) -> int:
        return len(self._running)

    def take(self, estimate: Totals, accounts: tuple[str, ...]) -> Hold:
        hold = Hold(estimate, accounts)
        self._running[hold] = False
        return hold

    def drop(self, hold: Hold | None) -> None:
        """A second time, it does nothing."""
        if hold is None:
            return
        is_summed = self._running.pop(hold, False)
        if not self._running:
            self._sums.accounts.clear()  # taking dollars back would not leave exactly 0
        elif is_summed:
            self._sums.post(-hold.estimate, hold.accounts)

    def added_to(self, ledger: Ledger) -> Ledger:
        """The ledger as it will be if the running calls cost what is expected."""
        if not self._running:
            return ledger
        for hold, is_summed in reversed(self._running.items()):
            if is_summed:
                break
            self._sums.post(hold.estimate, hold.accounts)
            self._running[hold] = True
        accounts = dict(ledger.accounts)
        for name, held in self._sums.accounts.items():
            total = accounts[name] = structs.replace(accounts.get(name) or Totals())
            total.add(held)
        return structs.replace(ledger, accounts=accounts)
