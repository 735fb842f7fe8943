"""The estimates of a session's calls in flight, so that calls made in parallel cannot pass a limit together."""

from msgspec import Struct, structs

from tripcoil.detectors.budgets.ledger import Ledger, Totals


class Reservation(Struct, eq=False, gc=False):
    estimate: Totals
    accounts: tuple[str, ...]


class Reservations:
    """Most calls run alone, so an estimate is added up only once another call is checked."""

    def __init__(self) -> None:
        self._running: dict[Reservation, bool] = {}  # oldest first, with whether it is in the sums
        self._sums = Ledger()

    def __len__(self) -> int:
        return len(self._running)

    def add(self, estimate: Totals, accounts: tuple[str, ...]) -> Reservation:
        reservation = Reservation(estimate, accounts)
        self._running[reservation] = False
        return reservation

    def release(self, reservation: Reservation | None) -> None:
        """A second time, it does nothing."""
        if reservation is None:
            return
        is_summed = self._running.pop(reservation, False)
        if not self._running:
            self._sums.accounts.clear()  # taking dollars back would not leave exactly 0
        elif is_summed:
            self._sums.post(-reservation.estimate, reservation.accounts)

    def added_to(self, ledger: Ledger) -> Ledger:
        """The ledger as it will be if the calls in flight cost what is expected."""
        if not self._running:
            return ledger
        for reservation, is_summed in reversed(self._running.items()):
            if is_summed:
                break
            self._sums.post(reservation.estimate, reservation.accounts)
            self._running[reservation] = True
        accounts = dict(ledger.accounts)
        for name, reserved in self._sums.accounts.items():
            total = accounts[name] = structs.replace(accounts.get(name) or Totals())
            total.add(reserved)
        return structs.replace(ledger, accounts=accounts)
