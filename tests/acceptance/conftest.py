"""The tests of one file share their workers."""

import pytest

pytest.register_assert_rewrite("acceptance.fleets", "acceptance.studies")


@pytest.fixture(scope="module")
def shared_fleet(tmp_path_factory, postgres, redis_server):
    from acceptance.fleets import Fleet

    fleet = Fleet(tmp_path_factory.mktemp("fleet"), postgres, redis_server)
    yield fleet
    for process in fleet.logs:
        process.end()


@pytest.fixture
def fleet(shared_fleet):
    yield shared_fleet
    shared_fleet.clear()
    for process in shared_fleet.logs:
        shared_fleet.check_clean(shared_fleet.log(process))


@pytest.fixture
def study(tmp_path):
    from acceptance.studies import Study

    study = Study(tmp_path)
    yield study
    for process in study.processes:
        process.end()
