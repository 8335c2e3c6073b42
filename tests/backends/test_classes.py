import pytest

from skytally.detectors.classes import counted_classes
from skytally.errors import InputError

COCO = "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,parking meter,carrot,cat"
DOTA = "plane,ship,storage tank,harbor,large vehicle,small-vehicle,roundabout,swimming pool"
XVIEW = (
    "Small Aircraft,Passenger Vehicle,Small Car,Truck Tractor w/ Liquid Tank,Railway Vehicle,"
    "Passenger Car,Cargo/Container Car,Tank car,Locomotive,Vehicle Lot,Excavator"
)


@pytest.mark.parametrize(
    ("names", "counted"),
    [
        (COCO, "car,bus,truck"),
        (DOTA, "large vehicle,small-vehicle"),
        (XVIEW, "Passenger Vehicle,Small Car,Truck Tractor w/ Liquid Tank"),
        ("car,large", "car,large"),
        ("Cars,Buses,PickUp", "Cars,Buses,PickUp"),
        ("voiture", "voiture"),
        ("parking_car,car on road,car park,road", "parking_car,car on road"),
    ],
)
def test_road_vehicles_are_counted_by_default(names, counted):
    assert counted_classes(names.split(","), None, "m") == tuple(counted.split(","))


@pytest.mark.parametrize("names", ["ship", "0,1,2", "car,camion", "plane,ship"])
def test_unclear_names_are_put_to_the_user(names):
    with pytest.raises(InputError, match="--classes"):
        counted_classes(names.split(","), None, "m")


def test_classes_are_chosen_by_name_or_number():
    names = DOTA.split(",")
    assert counted_classes(names, "Small Vehicle, 1", "m") == ("ship", "small-vehicle")
    assert counted_classes(names, ["all"], "m") == tuple(names)
    with pytest.raises(InputError, match=r"no class 'lorry'.*plane, ship"):
        counted_classes(names, "lorry", "m")
