import type { ComputeDomain } from '@compute-domains/api/domain';
import { systemClock, timestamp } from '@compute-domains/service/clock';
import { UsageError } from '@compute-domains/service/errors';
import { packArchive, writeNewFile } from './archive.ts';
import type { BundleRequest } from './arguments.ts';
import type { OutputStream } from './output.ts';
import { collect } from './read/bundle.ts';
import { Collector } from './read/collector.ts';
import { readInstallation } from './read/installation.ts';
import { readVersions } from './read/versions.ts';
import { type ArchiveFile, assembleBundle, type Bundle } from './report/bundle.ts';
import { diagnose } from './report/diagnosis.ts';
import type { Session } from './session.ts';
import { drawDiagnosis } from './view/doctor.ts';
import { drawStatus } from './view/status.ts';
import { styleFor } from './view/style.ts';
import { drawVersions } from './view/versions.ts';
import { drawWhy } from './view/why.ts';
import { toYaml } from './view/yaml.ts';
import { domainOf, reportInFull } from './why.ts';

export async function writeBundle(session: Session, request: BundleRequest, stdout: OutputStream): Promise<Bundle> {
  if (request.file === '-' && stdout.isTTY) throw new UsageError('--file=- writes an archive, so redirect stdout');
  const now = systemClock.date();
  const domain = await domainOf(session, request.subject);
  const collector = new Collector(session.client);
  const { reports, troubled } = await runReports(
    { ...session, namespace: domain.metadata.namespace },
    domain,
    collector,
  );
  const { logs, driverNamespaces } = await collect(
    { session, collector, domain },
    { nodes: request.logNodes, troubled },
  );

  // A domain's name alone may be as long as a file's.
  const folder = `computedomain-${domain.metadata.name.slice(0, 63)}-${timestamp(now).replace(/[-:]/g, '')}`;
  const file = request.file ?? `${folder}.tar.gz`;
  const { objects, missing } = collector;
  const { bundle, files } = assembleBundle(
    { domain, objects, logs, reports, missing, driverNamespaces },
    { file, now, toYaml },
  );
  const archive = await packArchive(folder, files, now);
  if (file === '-') stdout.write(archive);
  else writeNewFile(file, archive);
  return bundle;
}

/** What the other commands say, at full length, and the nodes that they find fault with. */
async function runReports(
  session: Session,
  domain: ComputeDomain,
  collector: Collector,
): Promise<{ reports: ArchiveFile[]; troubled: Set<string> }> {
  const style = styleFor({}, {}, true);
  const attempt = <T>(command: string, read: () => Promise<T>): Promise<T | undefined> =>
    collector.attempt(`the output of ${command}`, read);
  // The flags of this invocation name the user's files and contexts, which are of no use to a reader.
  const kubectl = ['kubectl'];
  const [status, doctor, versions] = await Promise.all([
    attempt('status and why', () => reportInFull({ ...session, kubectl }, domain)),
    attempt('doctor', async () => diagnose(await readInstallation(session), kubectl)),
    attempt('version', () => readVersions(session)),
  ]);
  const outputs = {
    'status.txt': status && drawStatus(status, style),
    'why.txt': status && drawWhy(status, style),
    'doctor.txt': doctor && drawDiagnosis(doctor, style),
    'version.txt': versions && drawVersions(versions, style),
  };
  const faulty = status?.nodes.filter(({ reason, peerReason }) => reason ?? peerReason) ?? [];
  return {
    reports: Object.entries(outputs).flatMap(([path, lines]) => (lines ? { path, text: `${lines.join('\n')}\n` } : [])),
    troubled: new Set(faulty.map(({ name }) => name)),
  };
}
