"""The `view` column, by which results are grouped where the data has landmarks but does not state its poses."""

import numpy as np
import pandas as pd

from crossface.data.faces.head_pose import estimate_yaws

MIN_TURNED_YAW = 20  # degrees


def add_view_column(table: pd.DataFrame) -> pd.DataFrame:
    """Return the sample `table` with a `view` column, unless it has a `view` or a `pose` column.

    A view is `frontal`, or the side of the image that the head is turned to: `left` or `right`. It is "" if the
    landmarks do not determine the yaw.
    """
    if table.empty or "pose" in table or "view" in table:
        return table
    yaws = estimate_yaws(table)
    views = np.select([np.abs(yaws) < MIN_TURNED_YAW, yaws < 0, yaws > 0], ["frontal", "left", "right"], "")
    return table.assign(view=pd.Series(views, table.index, dtype=str))
