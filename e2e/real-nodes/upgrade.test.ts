/** From the last release's own chart and image to this one by Helm, under a running job, and back. */
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { IMAGE_REPOSITORY } from './rig/cluster.ts';
import { DRIVER_NAMESPACE } from './rig/config-files.ts';
import { domainManifest, podManifest } from './rig/manifests.ts';
import { Operator, VERSION } from './rig/operator.ts';
import { HAS_HISTORY, RELEASED_TAG, releasedCheckout } from './rig/released.ts';
import { poll, useStory } from './story.ts';

describe.skipIf(!HAS_HISTORY)('with the last release from git', () => {
  const story = useStory({ name: 'upgrade', tags: [VERSION], withRelease: true, nodes: ['node-1', 'node-2'] });
  const { kubectl, apply, get, list } = story;
  const [RELEASED, CURRENT] = [RELEASED_TAG, VERSION].map((tag) => `${IMAGE_REPOSITORY}:${tag}`);
  const RUNNING = '--field-selector=status.phase=Running';

  const uidOf = async (name) => (await get('computedomain', name)).metadata.uid;
  const ofDomain = async (name) => ['-A', '-l', `${DOMAIN_LABEL}=${await uidOf(name)}`];
  const images = async (...query) =>
    (await list('pods', RUNNING, ...query)).map(({ spec }) => spec.containers[0].image);
  const controllerImages = () => images('-n', DRIVER_NAMESPACE, '-l', 'app.kubernetes.io/component=controller');
  const statuses = async (name) => (await get('computedomain', name)).status?.nodes?.map(({ status }) => status);
  /** All that the job would notice if it changed. */
  const running = async (name) => [
    await story.identities(`--field-selector=metadata.name=${name}`),
    await story.identities(RUNNING, ...(await ofDomain(name))),
    story.imexStarts(await uidOf(name)),
  ];

  /** Each as `verb resource`. */
  async function daemonsRights() {
    const review = { apiVersion: 'authorization.k8s.io/v1', kind: 'SelfSubjectRulesReview' };
    const { status } = JSON.parse(
      await story.operator.shell(
        `kubectl create -f - -o json --validate=false --as="system:serviceaccount:$NAMESPACE:$RELEASE-daemon" <<< '${JSON.stringify({ ...review, spec: { namespace: DRIVER_NAMESPACE } })}'`,
      ),
    );
    const rights = status.resourceRules.flatMap(({ verbs, resources }) =>
      verbs.flatMap((verb) => resources.map((resource) => `${verb} ${resource}`)),
    );
    expect(rights).toContain('update computedomaincliques');
    return rights;
  }

  /** Returns the images of the daemons that serve it. */
  async function startJob(name) {
    await apply(domainManifest(name));
    await apply(podManifest(name, name));
    await poll(async () => (await get('pod', name)).status.phase).toBe('Running');
    await poll(() => statuses(name)).toEqual(['Ready']);
    return images(...(await ofDomain(name)));
  }

  test('the last release runs a job', async () => {
    await story.operator.installDriver();
    await new Operator(story.cluster, { checkout: releasedCheckout() }).follow('Install the chart', 0, RELEASED_TAG);
    expect(await startJob('old')).toEqual([RELEASED]);
  }, 400_000);

  test('the upgrade restarts no pod and no IMEX, and the other node gets a resident daemon', async () => {
    const before = await running('old');

    await story.operator.follow('Upgrade');

    await poll(controllerImages).toEqual([CURRENT, CURRENT]);
    await story.operator.untilIdle(1);
    expect(await startJob('new')).toEqual([CURRENT]);
    expect(await list('pods', '-A', '-l', 'app.kubernetes.io/component=pre-pull')).toEqual([]);
    expect(await statuses('old')).toEqual(['Ready']);
    expect(await running('old')).toEqual(before);
  }, 400_000);

  test("once the job has ended, its DaemonSet goes, and the domain's next job has a resident daemon", async () => {
    await kubectl('delete', 'pod', 'old');
    await poll(async () => list('daemonsets', ...(await ofDomain('old')))).toEqual([]);

    expect(await startJob('old')).toEqual([CURRENT]);
    await kubectl('delete', 'pod', 'old');
  });

  test("helm rollback restarts no pod and no IMEX, and the next job has the last release's daemon", async () => {
    await story.operator.untilIdle(1);
    const [before, starts] = [await running('new'), story.imexStarts()];
    const { nodeName } = (await get('pod', 'new')).spec;

    await story.operator.follow("Roll back to NVIDIA's controller");
    const rights = await daemonsRights();
    await story.operator.follow('Roll back to 0.1.0');
    await story.operator.shell('helm rollback "$RELEASE" 1 -n "$NAMESPACE"');
    expect(await daemonsRights()).toEqual(expect.arrayContaining(rights));

    await poll(controllerImages).toEqual([RELEASED, RELEASED]);
    expect(await startJob('old')).toEqual([RELEASED]);
    expect(await running('new')).toEqual(before);
    expect(story.imexStarts()[nodeName]).toBe(starts[nodeName]);

    await kubectl('delete', 'pod', 'new');
    await poll(async () => images(...(await ofDomain('new')))).toEqual([]);
    await story.operator.follow('Roll back to 0.1.0', 1);
    expect(await startJob('new')).toEqual([RELEASED]);
  }, 400_000);
});
