"""tripcoil token"""

from typing import Annotated

import typer

from tripcoil.cli.options import DEFAULT_DATA_DIR, DataDir, TokensFile
from tripcoil.cli.terminal import fail, failing_on, one_line
from tripcoil.control.access import TOKENS_FILE, AccessError, ApiToken, Role, TokenFile, digest, new_token

command = typer.Typer(
    no_args_is_help=True, help="Make and revoke named tokens. A running server follows within a second."
)


@command.command()
def add(
    name: Annotated[str, typer.Argument(help="Who holds it, as the audit log will show.")],
    role: Annotated[Role, typer.Option()],
    workflow: Annotated[list[str] | None, typer.Option(help="Confine an agent's token to these workflows.")] = None,
    tenant: Annotated[list[str] | None, typer.Option(help="Confine an agent's token to these tenants.")] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    tokens: TokensFile = None,
) -> None:
    """Print a new token. Only its hash is kept."""
    if role != "agent" and (workflow or tenant):
        fail("only an agent's token can be confined")
    path, token = tokens or data_dir / TOKENS_FILE, new_token()
    with failing_on(AccessError, OSError):
        file = TokenFile.read(path)
        if name == "operator" or any(each.name == name and not each.revoked for each in file.tokens):
            fail(f"there is already a token named {name}")
        file.tokens.append(ApiToken(name, role, digest(token), workflow or [], tenant or []))
        file.write(path)
    print(token)


@command.command()
def revoke(name: str, data_dir: DataDir = DEFAULT_DATA_DIR, tokens: TokensFile = None) -> None:
    """End a token."""
    path = tokens or data_dir / TOKENS_FILE
    with failing_on(AccessError, OSError):
        file = TokenFile.read(path)
        named = [each for each in file.tokens if each.name == name] or fail(f"there is no token named {name}")
        for each in named:
            each.revoked = True
        file.write(path)


@command.command("list")
def list_tokens(data_dir: DataDir = DEFAULT_DATA_DIR, tokens: TokensFile = None) -> None:
    """Show each token's name and rights."""
    with failing_on(AccessError):
        for each in TokenFile.read(tokens or data_dir / TOKENS_FILE).tokens:
            confines = [f"workflow {glob}" for glob in each.workflows] + [f"tenant {each}" for each in each.tenants]
            print(one_line(f"{each.name}: {', '.join(['revoked' if each.revoked else each.role, *confines])}"))
