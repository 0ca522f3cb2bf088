"""Numbers, computed from the expressions that `postselect.symbolic` derives."""
