"""`crossface check`."""

from crossface.config.job_spec import JobSpec
from crossface.errors import CrossfaceError
from crossface.pipelines.check import CONTACT_SHEET_FILE, PROBLEMS_FILE, SAMPLES_FILE, SUBJECTS_FILE, check_dataset
from crossface.reporting.dataset_summary import print_counts, report_problems


def run_check(spec: JobSpec) -> None:
    """Print the counts and problems of the data of `spec`. Raises CrossfaceError if a problem is an error."""
    result, directory = check_dataset(spec), spec.run_directory
    if isinstance(result.dataset, CrossfaceError):
        report_problems(directory / PROBLEMS_FILE, result.problems)
        raise result.dataset
    print_counts(result.dataset)
    report_problems(directory / PROBLEMS_FILE, result.problems)
    if (contact_sheet := directory / CONTACT_SHEET_FILE).is_file():
        print(f"\nCrops:  {contact_sheet}")
    print(f"Tables: {PROBLEMS_FILE}, {SUBJECTS_FILE} and {SAMPLES_FILE} in {directory}")
    if error_count := sum(len(locations) for problem, locations in result.problems.items() if problem.is_error):
        raise CrossfaceError(f"The data has {error_count:,} {'error' if error_count == 1 else 'errors'}.")
    print("The data has no errors.")
