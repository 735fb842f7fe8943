"""The task and tools that every example shares. One invoice can never be fetched."""

TASK = "Find the invoices of customer C-1."


def search_invoices(customer: str, limit: int) -> dict:
    """List a customer's invoices.

    Args:
        customer: The customer's id.
        limit: How many to list.
    """
    return {"customer": customer, "invoices": [f"INV-{number + 1}" for number in range(limit)]}


def fetch_invoice(id: str) -> dict:
    """Fetch one invoice.

    Args:
        id: The invoice's id.
    """
    if id == "INV-7":
        raise ConnectionError(f"billing service unavailable (503) for invoice {id}")
    return {"invoice": id, "total": 100 + 17 * int(id.removeprefix("INV-")), "currency": "EUR"}


TOOLS = [search_invoices, fetch_invoice]
