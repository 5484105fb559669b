"""`crossface cache`."""

from argparse import Namespace

from crossface.data.cache.directory import get_cache_directory, get_entry_sizes, remove_entry


def run_cache(options: Namespace) -> None:
    """Print the cache directory and the size of each entry, and delete the entries if `options.clear` is set."""
    sizes = get_entry_sizes()
    print(get_cache_directory())
    for directory, size in sizes.items():
        if options.clear:
            remove_entry(directory)
        print(f"{size / 1e6:>12,.1f} MB  {directory.name}")
    print(f"{sum(sizes.values()) / 1e6:>12,.1f} MB  {'cleared' if options.clear else 'in all; --clear deletes it'}")
