"""`cenote cache`."""

import json

import click

from cenote.cli import options


@click.command()
@click.argument(
    "action", type=click.Choice(["info", "clear"]), default="info", help="Show it, or empty it."
)
@options.as_json
def cache(action: str, as_json: bool) -> None:
    """Show or empty the cache of compiled kernels and plans. Downloaded weights stay."""
    from cenote.native.cache import KERNELS, PLANS

    clears = action == "clear"
    kernels, files = (shelf.clear() if clears else shelf.entries() for shelf in (KERNELS, PLANS))
    size, plan_size = (sum(entry.nbytes for entry in found) for found in (kernels, files))
    plans = sum("-plan-" in entry.path.name for entry in files)
    folder = KERNELS.folder().parent
    if as_json:
        facts = {
            "folder": str(KERNELS.folder()),
            "kernels": len(kernels),
            "bytes": size,
            "limit": KERNELS.budget(),
            "plan_folder": str(PLANS.folder()),
            "plans": plans,
            "plan_bytes": plan_size,
            "plan_limit": PLANS.budget(),
        }
        print(json.dumps(facts))
    elif clears:
        total = (size + plan_size) / 2**20
        print(f"removed {len(kernels)} kernels and {plans} plans, {total:.1f} MiB, from {folder}")
    else:
        print(f"folder   {folder}")
        limit = KERNELS.budget() >> 20
        print(f"kernels  {len(kernels)}, {size / 2**20:.1f} MiB of at most {limit} MiB")
        print(
            f"plans    {plans}, {plan_size / 2**20:.1f} MiB of at most {PLANS.budget() >> 20} MiB"
        )
