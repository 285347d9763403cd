import itertools

import numpy as np
import pytest

from registration_ros.localization.estimate import Fault
from registration_ros.ros.faults import Faults


@pytest.mark.parametrize("own", [True, False])
@pytest.mark.parametrize("period", [1.0, 3.0, 9.0])
def test_an_intermittent_fault_does_not_flap_and_ends_with_its_cause(own, period):
    now, shown = 0.0, []
    faults = Faults(lambda: now)
    for now in np.arange(0, 80, 0.2):
        holds = now < 60 and now % period < 0.5
        if holds and own:
            faults.report("overload", "")
        shown.append(bool(faults.current([Fault("overload", "")] * int(holds and not own))))
    assert [on for on, _ in itertools.groupby(shown)] in ([True, False], [True, False, True, False])
