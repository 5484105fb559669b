"""Execute the notebook in a temporary directory, and store its outputs without paths or timestamps."""

from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

NOTEBOOK_FILE = Path(__file__).parents[1] / "notebook.ipynb"


def main() -> None:
    notebook = nbformat.read(NOTEBOOK_FILE, as_version=4)
    with TemporaryDirectory() as directory:
        NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": directory}}).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":  # stderr has the progress bars, and warnings with paths
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, NOTEBOOK_FILE)


if __name__ == "__main__":
    main()
