import { expect, test } from 'vitest';
import { play } from './schedule.ts';

const USUAL = { flavor: 'extended', numNodes: 0, held: false, leaderElection: true };

/** The races that need too many coincidences for a short search. A move is its fault, its pause, its length and its target. */
test.each([
  [
    "a daemon still waits for the kubelet plugin's cache when the pod that was to take its node has gone",
    {
      flavor: 'stock',
      nodes: ['a', 'a'],
      numNodes: 3,
      job: { keepWarmSeconds: 4, protect: true, statusLagMs: 588, othersNodes: [1, 3] },
    },
    396438216,
    'slowStatus 25 37 1, slowEvents 1209 329 20, restartJob 1220 1012 49, endJob 82 2241 47',
  ],
  [
    'a new leader keeps the reason of a node that has two daemon pods',
    {
      nodes: ['a', 'a', 'a'],
      numNodes: 3,
      job: { keepWarmSeconds: 3600, protect: true, statusLagMs: 10, othersNodes: [0] },
    },
    964803162,
    'nothing 2362, deletePod 167 286 7, rollBack 114 304 31, losePower 519 4578 59',
  ],
  [
    "a domain's DaemonSet stays while a dead node may yet give it a device",
    {
      flavor: 'stock',
      nodes: ['a', 'a', 'a'],
      numNodes: 3,
      held: true,
      leaderElection: false,
      job: { keepWarmSeconds: 4, protect: true, statusLagMs: 0, othersNodes: [0, 2] },
    },
    1536683168,
    'nothing 106, relabelNode 4689 204 19, rollBack 767 2237 20, deletePod 188 255 59, losePower 114 283 26',
  ],
  [
    "after a rollback, a domain's DaemonSet is not deleted while its pod may still get a free device",
    { nodes: ['a', 'a'], job: { keepWarmSeconds: 0, protect: false, statusLagMs: 0, othersNodes: [1] } },
    389431015,
    'nothing 503, rollBack 0 141 0, deletePod 0 0 31',
  ],
  [
    "a node outside the placement keeps its warm daemon when another domain's pod comes and goes",
    {
      flavor: 'stock',
      nodes: ['b', 'a', 'b'],
      numNodes: 3,
      leaderElection: false,
      job: { keepWarmSeconds: 4, protect: true, statusLagMs: 236, othersNodes: [3] },
    },
    361687575,
    'stopController 128 150 17, slowCliques 41 10917 55, loseDiscoveryLabels 77 335 33, losePower 1831 3457 2, upgradeBeforeJob 2794 257 37, loseDiscoveryLabels 42 70 55, upgradeBeforeJob 785 172 10',
  ],
  [
    'a daemon that loses its index in a clique with other settings joins again with those',
    {
      nodes: ['b', 'a', 'b', 'a'],
      numNodes: 3,
      held: true,
      job: { keepWarmSeconds: 4, protect: false, statusLagMs: 13, othersNodes: [0, 3] },
    },
    2111683237,
    'nothing 2870, crashImex 769 896 49, freeze 182 9358 35, cutConnections 1930 226 57, rollBack 2064 5922 55, endJob 17 2950 34, relabelNode 1889 306 33, eraseEntry 247 1618 27',
  ],
  [
    'after a rollback, a resident daemon that is about to serve a domain is not made to give way',
    {
      flavor: 'stock',
      nodes: ['a', 'b', 'a'],
      numNodes: 3,
      held: true,
      job: { keepWarmSeconds: 3600, protect: true, statusLagMs: 11, othersNodes: [1] },
    },
    2052090273,
    'killDaemon 460 5507 41, killController 426 8405 3, slowChildren 32 2527 30, forceDeletePod 162 389 13, rollBack 58 336 13',
  ],
  [
    'a controller that stops while it retires a DaemonSet leaves no deleted one to run a job',
    {
      flavor: 'stock',
      nodes: ['a', 'b'],
      job: { keepWarmSeconds: 0, protect: false, statusLagMs: 8, othersNodes: [4, 0] },
    },
    747897027,
    'restartJob 218 169 52, nothing 119, nothing 217, nothing 15, nothing 249, nothing 213, changePlacement 22 10645 50, cutConnections 195 11191 12, rollBack 1541 2803 10, nothing 1234, nothing 91, rollBack 19 7147 46, returnToLeavingDaemon 7 89 16',
  ],
  [
    "a container that ends before its pod has the domain's label leaves no files to an idle daemon",
    {
      nodes: ['a', 'a'],
      leaderElection: false,
      job: { keepWarmSeconds: 3600, protect: false, statusLagMs: 810, othersNodes: [2, 1] },
    },
    2121383083,
    'nothing 813, nothing 1019, forceDeletePod 168 2967 1, deleteDaemonSet 5 3980 18, moveNode 116 5 48, nothing 103, strandPod 25 247 38, nothing 1863, endJob 1967 1623 40',
  ],
  [
    'a DaemonSet is retired when the watch of the resident daemons is the last to show their domain',
    {
      flavor: 'stock',
      nodes: ['a', 'a', 'b', 'a', 'a'],
      job: { keepWarmSeconds: 0, protect: true, statusLagMs: 17, othersNodes: [4, 4] },
    },
    1211512065,
    'slowCliques 34 4880 32, relabelNode 193 1418 46, rollBack 1232 1785 52, nothing 553, cordon 15 3837 12, stallPodWatch 5 10200 23',
  ],
  [
    'a deleted automatic domain stays for a pod that a late template could give a claim',
    {
      flavor: 'stock',
      nodes: ['a', 'b'],
      numNodes: 3,
      held: true,
      leaderElection: false,
      gangs: [
        {
          hasJob: false,
          runs: [
            { afterMs: 433, gatedMs: 302, lastsMs: 752, ending: 'Failed', takesName: false },
            { afterMs: 2204, gatedMs: 0, lastsMs: 3554, ending: 'deleted', takesName: false },
            { afterMs: 2105, gatedMs: 455, lastsMs: 3172, ending: 'Succeeded', takesName: false },
          ],
          finishesAfterMs: 2104,
          staysQueued: true,
          deletesDomainAtPercent: [],
        },
        {
          hasJob: true,
          runs: [{ afterMs: 2054, gatedMs: 0, lastsMs: 2781, ending: 'Failed', takesName: false }],
          finishesAfterMs: 2138,
          staysQueued: true,
          deletesDomainAtPercent: [100],
        },
      ],
    },
    25313178,
    'nothing 15, nothing 62, nothing 91, nothing 810, slowChildren 1311 8872 43, killDaemon 1714 396 16, slowStatus 95 6553 37, nothing 1932, nothing 850, stopController 16 248 20',
  ],
  [
    'a controller that wakes from a freeze creates no template for a domain that has gone',
    {
      nodes: ['b', 'a'],
      held: true,
      leaderElection: false,
      job: { keepWarmSeconds: 4, protect: true, statusLagMs: 10, othersNodes: [] },
      gangs: [
        {
          hasJob: true,
          runs: [{ afterMs: 173, gatedMs: 0, lastsMs: 2541, ending: 'deletedWithJob', takesName: true }],
          finishesAfterMs: 202,
          staysQueued: false,
          deletesDomainAtPercent: [],
        },
        {
          hasJob: false,
          runs: [
            { afterMs: 2076, gatedMs: 102, lastsMs: 2934, ending: 'Succeeded', takesName: false },
            { afterMs: 196, gatedMs: 0, lastsMs: 1569, ending: 'Failed', takesName: false },
          ],
          finishesAfterMs: 2130,
          staysQueued: true,
          deletesDomainAtPercent: [64, 32],
        },
      ],
    },
    1070424915,
    'nothing 71, changePeerSettings 141 146 19, deleteUnderNewPod 15 1438 35, nothing 92, nothing 1123, endJob 53 4307 11, nothing 1707, nothing 187, nothing 1815, freeze 893 10155 0, nothing 959, holdRequests 181 8880 9, restartJob 24 1374 8',
  ],
  [
    'a daemon whose hint a rollback has removed waits for a slow status',
    {
      flavor: 'stock',
      nodes: ['a', 'a', 'b', 'a'],
      numNodes: 0,
      held: false,
      leaderElection: true,
      job: { keepWarmSeconds: 0, protect: true, statusLagMs: 14, othersNodes: [0] },
    },
    945932519,
    'relabelNode 1699 5568 43, endJob 6 161 12, rollBack 24 184 17, slowChildren 18 4376 53, slowStatus 24 11021 48',
  ],
  [
    'a daemon whose hint a rollback has removed keeps IMEX while no controller writes the status',
    {
      flavor: 'extended',
      nodes: ['a', 'a'],
      numNodes: 3,
      held: true,
      leaderElection: true,
      job: { keepWarmSeconds: 3600, protect: false, statusLagMs: 236, othersNodes: [] },
    },
    1542662461,
    'nothing 15, moveNode 1495 10795 37, returnToLeavingDaemon 20 197 48, cutConnections 5 678 3, failRequests 3 9080 52, nothing 24, killDaemon 17 236 55, rollBack 6 1974 53, stallKubelet 26 10668 36, restartJob 0 25 27, nothing 187, deleteChild 236 292 32, crashLoop 1785 158 9, nothing 38, crashLoop 1125 51 1',
  ],
  [
    'a controller whose watch of the pods is stalled puts no template back for a domain that another lets go',
    {
      flavor: 'extended',
      nodes: ['a', 'b', 'a'],
      numNodes: 3,
      held: false,
      leaderElection: false,
      job: { keepWarmSeconds: 4, protect: true, statusLagMs: 245, othersNodes: [] },
      gangs: [
        {
          hasJob: true,
          runs: [{ afterMs: 434, gatedMs: 618, lastsMs: 3315, ending: 'Failed', takesName: false }],
          finishesAfterMs: 613,
          staysQueued: true,
          deletesDomainAtPercent: [16],
        },
        {
          hasJob: true,
          runs: [{ afterMs: 4761, gatedMs: 0, lastsMs: 2344, ending: 'deletedWithJob', takesName: false }],
          finishesAfterMs: 90,
          staysQueued: false,
          deletesDomainAtPercent: [124, 55],
        },
      ],
    },
    69356102,
    'slowChildren 488 1614 40, nothing 9, loseDiscoveryLabels 108 356 29, nothing 174, rollBack 15 214 19, failingReads 94 6045 3, nothing 605, stallPodWatch 39 7517 14',
  ],
  [
    'the pod of a retired DaemonSet starts no IMEX on a device that comes free just then',
    {
      flavor: 'stock',
      nodes: ['b', 'b', 'a', 'a', 'b'],
      numNodes: 0,
      held: true,
      leaderElection: false,
      job: { keepWarmSeconds: 3600, protect: true, statusLagMs: 1, othersNodes: [0] },
      gangs: [
        {
          hasJob: true,
          runs: [
            { afterMs: 399, gatedMs: 817, lastsMs: 3769, ending: 'deleted', takesName: true },
            { afterMs: 368, gatedMs: 0, lastsMs: 1436, ending: 'deleted', takesName: true },
            { afterMs: 1603, gatedMs: 1832, lastsMs: 436, ending: 'deleted', takesName: false },
          ],
          finishesAfterMs: 375,
          staysQueued: true,
          deletesDomainAtPercent: [],
        },
      ],
    },
    1317796648,
    'crowd 6 7470 36, changePeerSettings 13 11021 15, deleteDaemonSet 8 1647 34, nothing 226 0 0, crashLoop 16 307 49, rollBack 1602 1563 56, moveNode 5 2864 42',
  ],
  [
    "a pod's late withdrawal and removal miss the entry of its successor, which has its address and index",
    {
      nodes: ['b', 'b', 'a', 'a'],
      numNodes: 3,
      held: true,
      leaderElection: false,
      job: { keepWarmSeconds: 0, protect: false, statusLagMs: 624, othersNodes: [1] },
    },
    2047323578,
    'nothing 3000, repeatEntryWrites 1442 1886 44, repeatEntryWrites 242 1578 44, reuseAddresses 21 15 36, deleteChild 1524 309 51, stallOtherWatch 1750 10866 44',
  ],
  [
    'a daemon that finds an entry from a backup labels its pod before it starts IMEX',
    {
      nodes: ['a', 'a', 'a', 'a', 'b'],
      numNodes: 3,
      held: true,
      job: { keepWarmSeconds: 0, protect: false, statusLagMs: 75, othersNodes: [3] },
    },
    1252021286,
    'nothing 3000, repeatEntryWrites 2309 242 41, repeatEntryWrites 1109 1086 41, restoreBackup 219 1307 18',
  ],
])('%s', async (_, shape, seed, script) => {
  const moves = script.split(', ').map((text) => {
    const [fault, ...numbers] = text.split(' ');
    const [pauseMs, lastsMs = 0, target = 0] = numbers.map(Number);
    return { fault, pauseMs, lastsMs, target };
  });
  await expect(play({ shape: { ...USUAL, ...shape }, seed, moves })).resolves.toBeDefined();
});
