"""What must not grow in a long run, and whether it did."""

import statistics

import psutil

TOLERATED = 1.1


def processes(roles):
    return {name: psutil.Process(server.process.pid) for name, server in roles.processes.items()}


def memory(roles):
    return {f"{name} MB": process.memory_info().rss / 1e6 for name, process in processes(roles).items()}


def stays_flat(samples):
    """Compares the second quarter of the run, when caches have filled and retention has set in, with the last."""
    size, flat = max(len(samples) // 4, 1), True
    for measure in samples[0]:
        values = [sample[measure] for sample in samples]
        early, late = statistics.median(values[size : 2 * size]), statistics.median(values[-size:])
        print(f"{measure}: {early:,.0f} in the second quarter, {late:,.0f} in the last")
        flat &= late <= early * TOLERATED
    return flat
