import { API_PORT, type ControlPlane } from '../control-plane/control-plane.ts';
import { Interceptor } from './interceptor.ts';
import { Relay } from './relay.ts';

/** One program's way to the API server: `tcp` for faults of the network, `http` for faults of the server. */
export interface Link {
  readonly tcp: Relay;
  readonly http: Interceptor;
  close(): void;
}

export async function openLink(plane: ControlPlane): Promise<Link> {
  const http = await Interceptor.start(plane);
  const tcp = await Relay.start({ host: plane.subnet.host, port: http.port });
  const close = (): void => {
    tcp.close();
    http.close();
  };
  return { tcp, http, close };
}

/** Without the interceptor's second TLS hop, for measurements. */
export function openRelay(plane: ControlPlane): Promise<Relay> {
  return Relay.start({ host: plane.subnet.host, port: API_PORT });
}
